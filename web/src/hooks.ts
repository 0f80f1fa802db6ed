import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** A ref, and the size of the element that it is put on. */
export function useSize<T extends HTMLElement>(): [RefObject<T>, number, number] {
  const ref = useRef<T>(null);
  const [[width, height], setSize] = useState<[number, number]>([0, 0]);
  useLayoutEffect(() => {
    const element = ref.current!;
    const measure = () => setSize([element.clientWidth, element.clientHeight]);
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, width, height];
}

/** Handles keys pressed anywhere but in a field or a dialog. */
export function useKeys(actions: Record<string, (() => void) | undefined>) {
  useLayoutEffect(() => {
    const handle = (event: KeyboardEvent) => {
      const isTyping = (event.target as Element).matches("input[type=search], select, dialog, dialog *");
      if (!isTyping && !event.defaultPrevented) onKey(event, actions);
    };
    addEventListener("keydown", handle);
    return () => removeEventListener("keydown", handle);
  });
}

/** Runs the action for a key, unless the key is part of a browser's shortcut. */
export function onKey(event: KeyboardEvent, actions: Record<string, (() => void) | undefined>) {
  const action = actions[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

/** Clears a canvas, and gives it a pixel for each of the screen's. */
export function prepare(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d")!;
  context.scale(devicePixelRatio, devicePixelRatio);
  // Any spacing turns off ligatures, with which some fonts would set `0x10` as a product.
  context.letterSpacing = "0.01px";
  return context;
}
