#!/bin/bash
# Meep steps Maxwell's equations in a cell that it cuts in the middle. A monitor takes Fourier transforms of the field
# in a third of the cell. uneven has it on the left, which is rank 1's; even has it across the cut.
# Truth: the column "Fourier transforming" of Meep's times, with a row for each rank.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > guide.ctl <<E
(set! geometry-lattice (make lattice (size 18 8 no-size)))
(set! resolution 20)
(set! sources (list (make source (src (make continuous-src (frequency 0.15))) (component Ez) (center 0 0))))
(define monitor (add-dft-fields (list Ez) 0.1 0.2 40 (volume (center $(pick -4.5 0) 0) (size 6 7))))
(run-until 45)
(meep-fields-output-times fields "times.csv")
E
export GUILE_AUTO_COMPILE=0
profile mpirun -np 2 meep guide.ctl > meep.log
cut -d, -f2,5,7 times.csv
