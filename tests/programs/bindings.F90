! The same calls through mpif.h (-DHEADER), the mpi module (-DMODULE) or mpi_f08 (-DF08), on two ranks.
program bindings
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(2)
  type(MPI_Comm) :: copy
#elif defined(MODULE)
  use mpi
  implicit none
  integer :: requests(2), copy
#else
  implicit none
  include 'mpif.h'
  integer :: requests(2), copy
#endif
  integer :: rank, error, step
  double precision :: mine(3), theirs(3)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  mine = rank + 1
  do step = 1, 3
    call MPI_Irecv(theirs, 3, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 5, copy, requests(1), error)
    call MPI_Isend(mine, 3, MPI_DOUBLE_PRECISION, 1 - rank, 5, copy, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  call MPI_Allreduce(MPI_IN_PLACE, theirs, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (rank == 0) print '(i0)', int(theirs(1))
  call MPI_Finalize(error)
end program
