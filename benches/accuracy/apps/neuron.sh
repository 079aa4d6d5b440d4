#!/bin/bash
# NEURON simulates a ring in which small and large cells alternate. uneven deals them out round robin, so rank 1 gets
# every large one; even deals them out in pairs. Truth: step_time and wait_time of NEURON's ParallelContext.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > ring.hoc <<E
begintemplate Cell
public soma, synapse
create soma
objref synapse
proc init() {
  soma { nseg = \$1  L = 10 * nseg  diam = 2  insert hh  synapse = new ExpSyn(0.5) }
}
endtemplate Cell

objref pc, cells, links, cell, link, nil
pc = new ParallelContext()
cells = new List()
links = new List()
count = 40
proc build() { local gid
  for gid = 0, count - 1 if (int(gid / $(pick 1 2)) % pc.nhost == pc.id) {
    cell = new Cell(21 + 80 * (gid % 2))
    cells.append(cell)
    pc.set_gid2node(gid, pc.id)
    cell.soma link = new NetCon(&v(0.5), nil)
    pc.cell(gid, link)
  }
  for gid = 0, count - 1 if (pc.gid_exists(gid)) {
    link = pc.gid_connect((gid + 1) % count, pc.gid2cell(gid).synapse)
    link.delay = 2
    link.weight = 0.1
    links.append(link)
  }
}
build()
{ pc.set_maxstep(10)  finitialize(-65)  pc.psolve(300) }
{ printf("rank %d: steps %.3f s, waits %.3f s\n", pc.id, pc.step_time(), pc.wait_time()) }
{ pc.barrier()  pc.done()  quit() }
E
profile mpirun -np 2 nrniv -mpi -nobanner -nogui -nopython ring.hoc
