/* Where the ports lie, seen from the CPUs that this process is bound to. */
#ifndef MV_RAIL_LOCALITY_H
#define MV_RAIL_LOCALITY_H

#include "rail/survey.h"

/*
 * Sets the distance of each port that hwloc finds on PCI. Returns the process's turn: a number
 * that is the same on every run, and differs among the processes that are near the same ports.
 */
unsigned mv_locality_measure(struct mv_survey_port *const *ports, unsigned count);

#endif
