// A two-wide core that commits whatever the testbench says, with one probe bound to it and one behind a stream.
typedef struct packed {
  logic [31:0] pc, word;
} slot_t;

module toy (
    input logic clk, rst_n,
    input logic [1:0] valid,
    input slot_t first, second,
    input logic miss,
    input logic [7:0] bytes,
    input logic [15:0] level
);
endmodule

module top (
    input  logic clock, core_clock, advance, ready, rst_n, miss,
    input  logic [1:0] valid,
    input  logic [63:0] first, second,
    input  logic [7:0] bytes,
    input  logic [15:0] level,
    output logic stall, has_packet,
    output logic [287:0] packet
);
  toy core (.clk(core_clock), .*);

  whyslow_all_stream #(.DEPTH_BITS(4)) stream (
      .clock, .advance, .reset(!rst_n), .stall, .ready, .valid(has_packet), .data(packet),
      .commit0_valid(valid[0]), .commit0_pc(first[63:32]), .commit0_instruction(first[31:0]),
      .commit1_valid(valid[1]), .commit1_pc(second[63:32]), .commit1_instruction(second[31:0]),
      .event_misses(miss), .event_late(miss), .event_bytes(bytes[3:0]), .event_level(level)
  );
endmodule
