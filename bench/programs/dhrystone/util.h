// Stands in for the header of the suite that Dhrystone comes with. The clock counts its readings,
// so that what the program executes does not depend on the cycles being compared.
#pragma once

#define read_csr(name) read_clock()
#define printf debug_printf

long read_clock(void);
void setStats(int running);
