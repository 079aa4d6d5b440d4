#!/bin/bash
# A parallel Yorick script computes a field, and writes it as text in every step. uneven has the ranks append to one
# file in order, passing a token; even gives each a file of its own. Truth: the script's timer around its writes.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > dump.i <<E
func simulate {
  ordered = $(pick 1 0);
  name = ordered ? "field.txt" : swrite(format="field-%d.txt", mp_rank);
  x = span(mp_rank, mp_rank + 1, 60000);
  mark = writing = start = whole = array(0., 3);
  timer, start;
  for (step = 1; step <= 25; step++) {
    u = sin(step * x) * exp(-x);
    if (ordered && mp_rank) token = mp_recv(0);
    timer, mark;
    file = open(name, (ordered && mp_rank ? "a" : "w"));
    write, file, format="%.15e %.15e\n", x, u;
    close, file;
    timer, mark, writing;
    if (ordered && !mp_rank) mp_send, 1, step;
    total = mp_handin(sum(u));
    mp_handout, total;
  }
  timer, start, whole;
  write, format="rank %d: writing %.3f s of CPU, loop %.3f s\n", mp_rank, writing(1) + writing(2), whole(3);
}
E
printf '%s\n' 'mp_include, "dump.i";' 'mp_exec, "simulate";' 'quit;' > main.i
profile mpirun -np 2 mpy.openmpi -batch main.i
