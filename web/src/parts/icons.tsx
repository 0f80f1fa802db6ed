export const LOGO = (
  <svg viewBox="0 0 16 16" aria-hidden="true">
    <rect width="16" height="4.4" rx="1.2" fill="var(--front-end)" />
    <rect y="5.8" width="11" height="4.4" rx="1.2" fill="var(--speculation)" />
    <rect y="11.6" width="6" height="4.4" rx="1.2" fill="var(--memory)" />
  </svg>
);

export const THEME_ICON = (
  <svg viewBox="0 0 16 16" aria-hidden="true">
    <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" stroke-width="1.5" />
    <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
  </svg>
);
