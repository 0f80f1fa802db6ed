// Rocket with its memory port, the read half of its MMIO port (for booting) and probes.
// Ports left out read as zero: no interrupts, debugger or other bus masters.
module testbench (
    output logic        ar_valid,
    output logic [3:0]  ar_id,
    output logic [31:0] ar_address,
    output logic [7:0]  ar_length,
    input  logic        r_valid,
    output logic        r_ready,
    input  logic [3:0]  r_id,
    input  logic [63:0] r_data,
    input  logic        r_last,

    output logic        aw_valid,
    output logic [3:0]  aw_id,
    output logic [31:0] aw_address,
    output logic        w_valid,
    output logic [63:0] w_data,
    output logic [7:0]  w_mask,
    output logic        w_last,
    input  logic        b_valid,
    output logic        b_ready,
    input  logic [3:0]  b_id,

    output logic        boot_ar_valid,
    output logic [3:0]  boot_ar_id,
    output logic [30:0] boot_ar_address,
    output logic [7:0]  boot_ar_length,
    input  logic        boot_r_valid,
    output logic        boot_r_ready,
    input  logic [3:0]  boot_r_id,
    input  logic [63:0] boot_r_data,
    input  logic        boot_r_last,

    `include "probes.svh"
);
  ExampleRocketSystem system (
      .clock,
      .reset,
      .resetctrl_hartIsInReset_0(reset),
      .debug_clock(clock),
      .debug_reset(reset),
      .debug_clockeddmi_dmiClock(clock),
      .debug_clockeddmi_dmiReset(reset),

      .mem_axi4_0_ar_ready(1'b1),
      .mem_axi4_0_ar_valid(ar_valid),
      .mem_axi4_0_ar_bits_id(ar_id),
      .mem_axi4_0_ar_bits_addr(ar_address),
      .mem_axi4_0_ar_bits_len(ar_length),
      .mem_axi4_0_r_valid(r_valid),
      .mem_axi4_0_r_ready(r_ready),
      .mem_axi4_0_r_bits_id(r_id),
      .mem_axi4_0_r_bits_data(r_data),
      .mem_axi4_0_r_bits_last(r_last),

      .mem_axi4_0_aw_ready(1'b1),
      .mem_axi4_0_aw_valid(aw_valid),
      .mem_axi4_0_aw_bits_id(aw_id),
      .mem_axi4_0_aw_bits_addr(aw_address),
      .mem_axi4_0_w_ready(1'b1),
      .mem_axi4_0_w_valid(w_valid),
      .mem_axi4_0_w_bits_data(w_data),
      .mem_axi4_0_w_bits_strb(w_mask),
      .mem_axi4_0_w_bits_last(w_last),
      .mem_axi4_0_b_valid(b_valid),
      .mem_axi4_0_b_ready(b_ready),
      .mem_axi4_0_b_bits_id(b_id),

      .mmio_axi4_0_ar_ready(1'b1),
      .mmio_axi4_0_ar_valid(boot_ar_valid),
      .mmio_axi4_0_ar_bits_id(boot_ar_id),
      .mmio_axi4_0_ar_bits_addr(boot_ar_address),
      .mmio_axi4_0_ar_bits_len(boot_ar_length),
      .mmio_axi4_0_r_valid(boot_r_valid),
      .mmio_axi4_0_r_ready(boot_r_ready),
      .mmio_axi4_0_r_bits_id(boot_r_id),
      .mmio_axi4_0_r_bits_data(boot_r_data),
      .mmio_axi4_0_r_bits_last(boot_r_last)
  );

  `define TILE system.tile_prci_domain.tile_reset_domain_tile
  localparam logic [4:0] CommandLoad = 0;
  localparam logic [2:0] AcquireBlock = 6;

  assign commit = `TILE.core.coreMonitorBundle_valid;
  assign commit_pc = `TILE.core.csr_io_trace_0_iaddr[31:0];
  assign commit_insn = `TILE.core.csr_io_trace_0_insn;
  assign commit_loads = `TILE.core.wb_ctrl_mem && `TILE.dcache.s2_req_cmd == CommandLoad;
  assign commit_stores = `TILE.core.wb_ctrl_mem && `TILE.dcache.s2_req_cmd != CommandLoad;
  assign commit_address = `TILE.core.wb_reg_wdata[31:0];
  always_ff @(posedge clock) commit_store_data <= `TILE.core.io_dmem_s1_data_data[31:0];

  assign instruction_miss = `TILE.frontend.icache.refill_fire;
  assign instruction_miss_address = `TILE.frontend.auto_icache_master_out_a_bits_address;
  assign data_miss = `TILE.dcache.auto_out_a_valid && `TILE.dcache.auto_out_a_ready
      && `TILE.dcache.auto_out_a_bits_opcode == AcquireBlock;
  assign data_miss_address = `TILE.dcache.auto_out_a_bits_address;
  assign misprediction = `TILE.core.take_pc_mem && !`TILE.core.take_pc_wb;
endmodule
