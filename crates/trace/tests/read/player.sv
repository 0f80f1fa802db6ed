// Plays the commits in commits.hex on a two-wide port, a line a cycle, and dumps it as `wave`.
module port (input logic clk, input logic [1:0] valid, input logic [159:0] packed_pc);
endmodule

module player;
  logic clock = 0;
  logic [193:0] cycles[0:99999];
  logic [1:0] valid;
  logic [63:0] pc0, pc1;
  logic [31:1] halfword_pc;
  logic [31:0] insn0, insn1;
  logic never = 0;
  real temperature = 0;
  integer now = 0, length;

  port core (.clk(clock), .valid, .packed_pc({16'b0, pc1, 16'b0, pc0}));

  initial begin
    if (!$value$plusargs("length=%d", length)) $finish;
    $readmemh("commits.hex", cycles, 0, length - 1);
    $dumpfile("wave.dump");
    $dumpvars(0, player);
  end

  always #5 clock = !clock;

  // What is driven at one edge commits at the next. An empty slot's PC is x or z.
  always @(posedge clock) begin
    logic [193:0] next;
    next = now < length ? cycles[now] : '0;
    {valid, insn1, insn0} <= next[193:128];
    pc0 <= next[192] ? next[63:0] : 'x;
    pc1 <= next[127:64];
    halfword_pc <= next[31:1];
    temperature <= temperature + 0.5;
    now <= now + 1;
    if (now == length + 2) $finish;
`ifndef VERILATOR
    if (!next[193]) pc1 <= 'z;
    if (now % 20000 == 19999) $dumpflush;
`endif
  end
endmodule
