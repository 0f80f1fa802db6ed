// Prism without the languages that its main entry brings.
declare module "prismjs/components/prism-core" {
  import Prism from "prismjs";
  export default Prism;
}
