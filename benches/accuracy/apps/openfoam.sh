#!/bin/bash
# icoFoam lid-driven cavity. uneven gives rank 1 three quarters of the cells, even gives it half.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
export WM_PROJECT_DIR=/usr/share/openfoam
N=240
rm -rf processor* 0 constant system; mkdir -p 0 constant system
foam() { { echo "FoamFile { version 2.0; format ascii; class $2; object ${1##*/}; }"; cat; } > "$1"; }
foam system/blockMeshDict dictionary <<E
scale 0.1;
vertices ((0 0 0)(1 0 0)(1 1 0)(0 1 0)(0 0 0.1)(1 0 0.1)(1 1 0.1)(0 1 0.1));
blocks (hex (0 1 2 3 4 5 6 7) ($N $N 1) simpleGrading (1 1 1));
edges ();
boundary (lid {type wall; faces ((3 7 6 2));} walls {type wall; faces ((0 4 7 3)(2 6 5 1)(1 5 4 0));}
  sides {type empty; faces ((0 3 2 1)(4 5 6 7));});
E
foam system/controlDict dictionary <<E
application icoFoam; startFrom startTime; startTime 0; stopAt endTime; endTime 0.00014; deltaT 0.00001;
writeControl timeStep; ${OUTPUT_SETTINGS:-writeInterval 1000;}
E
foam system/fvSchemes dictionary <<E
ddtSchemes {default Euler;} gradSchemes {default Gauss linear;} divSchemes {default none; div(phi,U) Gauss linear;}
laplacianSchemes {default Gauss linear orthogonal;} interpolationSchemes {default linear;} snGradSchemes {default orthogonal;}
E
foam system/fvSolution dictionary <<E
solvers { p {solver PCG; preconditioner DIC; tolerance 0; relTol 0; maxIter 150;}
  pFinal {solver PCG; preconditioner DIC; tolerance 0; relTol 0; maxIter 150;}
  U {solver smoothSolver; smoother symGaussSeidel; tolerance 1e-05; relTol 0;} }
PISO {nCorrectors 2; nNonOrthogonalCorrectors 0; pRefCell 0; pRefValue 0;}
E
foam constant/transportProperties dictionary <<< 'nu 0.01;'
foam 0/U volVectorField <<E
dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);
boundaryField {lid {type fixedValue; value uniform (1 0 0);} walls {type noSlip;} sides {type empty;}}
E
foam 0/p volScalarField <<E
dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;
boundaryField {lid {type zeroGradient;} walls {type zeroGradient;} sides {type empty;}}
E
cut=$((N * N / $(pick 4 2)))
awk -v n=$((N*N)) -v c="$cut" 'BEGIN{print n "("; for(i=0;i<n;i++) print (i>=c); print ")"}' | foam constant/cells labelList
foam system/decomposeParDict dictionary <<< 'numberOfSubdomains 2; method manual; manualCoeffs {dataFile "cells";}'
blockMesh > prep.log 2>&1
decomposePar >> prep.log 2>&1
profile mpirun -np 2 icoFoam -parallel > foam.log
grep 'Number of cells =' prep.log; grep ExecutionTime foam.log | tail -1
