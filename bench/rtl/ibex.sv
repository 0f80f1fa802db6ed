// Ibex in its "small" configuration, with every request granted at once, and probes.
// Ports left out read as zero: no debugger, bus errors or interrupts but the software one.
`include "ibex_small.svh"

module testbench (
    output logic        fetch_request,
    output logic [31:0] fetch_address,
    input  logic        fetch_valid,
    input  logic [31:0] fetch_data,

    output logic        data_request,
    output logic        data_writes,
    output logic [3:0]  data_mask,
    output logic [31:0] data_address,
    output logic [31:0] data_written,
    input  logic        data_valid,
    input  logic [31:0] data_read,

    `include "probes.svh"
);
  logic retired, trapped;

  // The `msip` of a CLINT at its usual address.
  logic software_interrupt;
  always_ff @(posedge clock)
    if (reset) software_interrupt <= 1'b0;
    else if (data_request && data_writes && data_address == 32'h0200_0000) software_interrupt <= data_written[0];

  ibex_top #(`IBEX_SMALL) top (
      `IBEX_CLOCK_AND_BOOT,
      .irq_software_i(software_interrupt),

      .instr_req_o(fetch_request),
      .instr_gnt_i(fetch_request),
      .instr_addr_o(fetch_address),
      .instr_rvalid_i(fetch_valid),
      .instr_rdata_i(fetch_data),

      .data_req_o(data_request),
      .data_gnt_i(data_request),
      .data_we_o(data_writes),
      .data_be_o(data_mask),
      .data_addr_o(data_address),
      .data_wdata_o(data_written),
      .data_rvalid_i(data_valid),
      .data_rdata_i(data_read),

      .rvfi_valid(retired),
      .rvfi_trap(trapped),
      .rvfi_pc_rdata(commit_pc),
      .rvfi_insn(commit_insn),
      .rvfi_mem_addr(commit_address),
      .rvfi_mem_wdata(commit_store_data)
  );

  // RVFI's byte masks are set for every instruction, so the opcode says which ones access memory.
  logic [6:0] opcode;
  always_ff @(posedge clock) opcode <= top.u_ibex_core.instr_rdata_id[6:0];

  assign commit = retired && !trapped;
  assign commit_loads = opcode == ibex_pkg::OPCODE_LOAD;
  assign commit_stores = opcode == ibex_pkg::OPCODE_STORE;

  // There are no caches, and nothing predicts a taken branch or the target of an indirect jump.
  assign {instruction_miss, instruction_miss_address, data_miss, data_miss_address} = '0;
  assign misprediction = top.u_ibex_core.perf_tbranch || commit && opcode == ibex_pkg::OPCODE_JALR;
endmodule
