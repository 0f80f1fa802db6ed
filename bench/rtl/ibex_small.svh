// What every testbench of Ibex shares: the "small" configuration, how it starts, and its technology cells.
`define IBEX_SMALL .RV32M(ibex_pkg::RV32MFast), .BranchTargetALU(1'b0), .WritebackStage(1'b0)

`define IBEX_CLOCK_AND_BOOT \
    .clk_i(clock), .rst_ni(!reset), .scan_rst_ni(1'b1), \
    .boot_addr_i(32'h1000_0000), .fetch_enable_i(ibex_pkg::IbexMuBiOn)

// Ibex leaves these three cells to the technology library.
module prim_clock_gating (
    input  logic clk_i,
    input  logic en_i,
    input  logic test_en_i,
    output logic clk_o
);
  prim_generic_clock_gating generic (.*);
endmodule

module prim_buf #(
    parameter int Width = 1
) (
    input  logic [Width-1:0] in_i,
    output logic [Width-1:0] out_o
);
  prim_generic_buf #(.Width(Width)) generic (.*);
endmodule

module prim_flop #(
    parameter int Width = 1,
    parameter logic [Width-1:0] ResetValue = 0
) (
    input  logic             clk_i,
    input  logic             rst_ni,
    input  logic [Width-1:0] d_i,
    output logic [Width-1:0] q_o
);
  prim_generic_flop #(.Width(Width), .ResetValue(ResetValue)) generic (.*);
endmodule
