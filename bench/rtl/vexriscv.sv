// VexRiscv with its two Wishbone ports, and probes. Ports left out read as zero: no interrupts or bus errors.
module testbench (
    output logic        fetch_request,
    output logic [29:0] fetch_word,
    input  logic        fetch_done,
    input  logic [31:0] fetch_data,

    output logic        data_request,
    output logic        data_writes,
    output logic [3:0]  data_mask,
    output logic [29:0] data_word,
    output logic [31:0] data_written,
    input  logic        data_done,
    input  logic [31:0] data_read,

    `include "probes.svh"
);
  VexRiscv core (
      .clk(clock),
      .reset,
      .externalResetVector(32'h1000_0000),

      .iBusWishbone_STB(fetch_request),
      .iBusWishbone_ADR(fetch_word),
      .iBusWishbone_ACK(fetch_done),
      .iBusWishbone_DAT_MISO(fetch_data),

      .dBusWishbone_STB(data_request),
      .dBusWishbone_WE(data_writes),
      .dBusWishbone_SEL(data_mask),
      .dBusWishbone_ADR(data_word),
      .dBusWishbone_DAT_MOSI(data_written),
      .dBusWishbone_ACK(data_done),
      .dBusWishbone_DAT_MISO(data_read)
  );

  assign commit = core.lastStageIsFiring;
  assign commit_pc = core.lastStagePc;
  assign commit_insn = core.lastStageInstruction;
  assign commit_loads = core.writeBack_MEMORY_ENABLE && !core.writeBack_MEMORY_WR;
  assign commit_stores = core.writeBack_MEMORY_ENABLE && core.writeBack_MEMORY_WR;
  assign commit_address = core.writeBack_REGFILE_WRITE_DATA;
  assign commit_store_data = core.writeBack_MEMORY_STORE_DATA_RF;

  // A refill is a burst of eight words.
  assign instruction_miss = fetch_done && fetch_word[2:0] == 0;
  assign instruction_miss_address = {fetch_word, 2'b00};
  assign data_miss = data_done && !data_writes && data_word[2:0] == 0;
  assign data_miss_address = {data_word, 2'b00};
  assign misprediction = core.BranchPlugin_jumpInterface_valid && core.memory_arbitration_isFiring;
endmodule
