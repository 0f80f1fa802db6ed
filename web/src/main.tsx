import { render } from "preact";
import { App } from "./app";
import { unpack } from "./data/payload";
import { Profile } from "./data/profile";
import "./styles/index.css";

async function start(root: HTMLElement) {
  try {
    const [{ profiles, changes, metric }, reader] = await unpack(document.getElementById("data")!.textContent);
    const contents = { profiles: profiles.map((data) => new Profile(data, reader)), changes, metric, reader };
    root.replaceChildren();
    render(<App contents={contents} />, root);
  } catch (error) {
    root.textContent = `The profile in this page cannot be read (${String(error)}). Export it again, or try a newer browser.`;
  }
}

void start(document.getElementById("app")!);
