// Two Ibex cores in the "small" configuration, whose data ports reach one memory through an arbiter.
// Each fetches through a port of its own. The memory takes one access at a time, and answers 1 + wait_states cycles
// after the grant. Ports left out read as zero.
`include "ibex_small.svh"

module pair (
    input logic       clock,
    input logic       reset,
    input logic [3:0] wait_states,
    // Otherwise round robin.
    input logic       favours_first,

    output logic [31:0] fetch_address[2],
    input  logic [31:0] fetch_data[2],

    output logic        granted,
    output logic        winner,
    output logic        data_writes,
    output logic [3:0]  data_mask,
    output logic [31:0] data_address,
    output logic [31:0] data_written,
    input  logic [31:0] data_read,

    // By core: it asks for the memory in vain, and it retires an instruction at that address.
    output logic [1:0]  refused,
    output logic [1:0]  commit,
    output logic [31:0] commit_pc[2]
);
  logic [1:0] request, writes, fetch_request, fetch_valid;
  logic [3:0] mask[2];
  logic [31:0] address[2], written[2];

  logic in_progress, owner;
  logic [3:0] waits_left;
  wire answers = in_progress && waits_left == 0;

  assign granted = request != 0 && (!in_progress || answers);
  assign winner = &request ? !favours_first && !owner : request[1];
  assign {data_writes, data_mask, data_address, data_written} =
      {writes[winner], mask[winner], address[winner], written[winner]};

  always_ff @(posedge clock) begin
    fetch_valid <= fetch_request;
    if (reset) {in_progress, owner} <= 2'b01;
    else if (granted) {in_progress, owner, waits_left} <= {1'b1, winner, wait_states};
    else if (answers) in_progress <= 0;
    else waits_left <= waits_left - 1;
  end

  for (genvar i = 0; i < 2; i++) begin : cores
    wire grant = granted && winner == i;
    assign refused[i] = request[i] && !grant;

    ibex_top #(`IBEX_SMALL) top (
        `IBEX_CLOCK_AND_BOOT,

        .instr_req_o(fetch_request[i]),
        .instr_gnt_i(fetch_request[i]),
        .instr_addr_o(fetch_address[i]),
        .instr_rvalid_i(fetch_valid[i]),
        .instr_rdata_i(fetch_data[i]),

        .data_req_o(request[i]),
        .data_gnt_i(grant),
        .data_we_o(writes[i]),
        .data_be_o(mask[i]),
        .data_addr_o(address[i]),
        .data_wdata_o(written[i]),
        .data_rvalid_i(answers && owner == i),
        .data_rdata_i(data_read),

        .rvfi_valid(commit[i]),
        .rvfi_pc_rdata(commit_pc[i])
    );
  end
endmodule
