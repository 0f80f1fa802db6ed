import { useLayoutEffect } from "preact/hooks";
import uPlot from "uplot";
import { useSize } from "../hooks";

export type PlotOptions = Omit<uPlot.Options, "width">;

/** A uPlot as wide as its place. It is made anew whenever `options` or `data` is another object. */
export function Plot({ options, data }: { options: PlotOptions; data: uPlot.AlignedData }) {
  const [ref, width] = useSize<HTMLDivElement>();
  useLayoutEffect(() => {
    if (width === 0) return undefined;
    const plot = new uPlot({ ...options, width }, data, ref.current!);
    return () => plot.destroy();
  }, [ref, width, options, data]);
  return <div ref={ref} class="plot" style={{ minHeight: options.height }} />;
}
