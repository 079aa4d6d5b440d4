#!/bin/bash
# ScaLAPACK factors a matrix on a grid of 1 by 2. uneven gives each rank one block of half the columns, so rank 1 cannot
# begin until rank 0 has finished; even deals the columns out in blocks of 16.
# Truth: the order of LU's steps.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > lu.f90 <<E
program lu
  implicit none
  integer, parameter :: n = 700, nb = $(pick 350 16)
  integer :: grid, rows, columns, row, column, mine, desc(9), pivots(n + nb), info, step
  integer, external :: numroc
  double precision, external :: dwalltime00
  double precision, allocatable :: a(:, :)
  double precision :: start
  call blacs_get(-1, 0, grid)
  call blacs_gridinit(grid, 'R', 1, 2)
  call blacs_gridinfo(grid, rows, columns, row, column)
  mine = numroc(n, nb, column, 0, columns)
  allocate (a(n, mine))
  call descinit(desc, n, n, nb, nb, 0, 0, grid, n, info)
  start = dwalltime00()
  do step = 1, 30
    call random_number(a)
    call pdgetrf(n, n, a, 1, 1, desc, pivots, info)
    if (info /= 0) error stop 'the matrix is singular'
  end do
  if (column == 0) print '(a, f6.3, a)', 'loop ', dwalltime00() - start, ' s'
  call blacs_exit(0)
end program
E
mpif90 -O2 -g lu.f90 -o lu -lscalapack-openmpi
profile mpirun -np 2 ./lu
