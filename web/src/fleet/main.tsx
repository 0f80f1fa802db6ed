import { render } from "preact";
import { App } from "./app";
import "./fleet.css";

const root = document.getElementById("app")!;
root.replaceChildren();
render(<App />, root);
