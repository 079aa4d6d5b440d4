! Jacobi relaxation with OpenACC. Its flaw: every sweep copies the whole grid back to the host, which
! reads one value of it.
!
!   gfortran -fopenacc -O2 -g -o jacobi_acc examples/jacobi_acc.f90
!   rankscope run -- ./jacobi_acc
!
! Without a GPU, GCC runs the regions on the host and moves no bytes.
module solver
  implicit none
contains
  subroutine relax(grid, next, n)
    integer, intent(in) :: n
    real(8), intent(inout) :: grid(n, n), next(n, n)
    integer :: i, j

    !$acc parallel loop collapse(2) present(grid, next)
    do j = 2, n - 1
      do i = 2, n - 1
        next(i, j) = 0.25d0 * (grid(i - 1, j) + grid(i + 1, j) + grid(i, j - 1) + grid(i, j + 1))
      end do
    end do

    !$acc kernels present(grid, next)
    grid(2:n - 1, 2:n - 1) = next(2:n - 1, 2:n - 1)
    !$acc end kernels
  end subroutine
end module

program jacobi
  use solver
  implicit none
  integer, parameter :: n = 256, sweeps = 200
  real(8), allocatable :: grid(:, :), next(:, :)
  real(8) :: probe
  integer :: sweep

  allocate (grid(n, n), next(n, n))
  grid = 0
  grid(:, 1) = 1

  !$acc enter data create(next)
  !$acc data copy(grid)
  do sweep = 1, sweeps
    call relax(grid, next, n)
    !$acc update self(grid)
    probe = grid(n / 2, 10)
  end do
  !$acc end data
  !$acc exit data delete(next)

  print '(a, f8.6)', 'near the hot edge: ', probe
end program
