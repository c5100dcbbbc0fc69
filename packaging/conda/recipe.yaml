# rattler-build build --recipe packaging/conda --output-dir /tmp/oneside-conda
# It builds the tree that it lies in: a checkout, or the unpacked source tarball.

package:
  name: oneside
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script: make install PREFIX="$PREFIX"

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - make
    - rust >=1.89
  run:
    # It is loaded at run time, and only by a job of several nodes.
    - libfabric1
  run_exports:
    - ${{ pin_subpackage('oneside', upper_bound='x.x') }}

tests:
  - files:
      source:
        - examples/gups/gups.c
    requirements:
      run:
        - ${{ compiler('c') }}
    script:
      - SHMEM_CC="$CC" oshcc -O2 examples/gups/gups.c -o gups
      - oshrun -n 2 --timeout 2m ./gups 10
      - SHMEM_TRANSPORT=ofi SHMEM_OFI_PROVIDER=tcp SHMEM_OFI_DOMAIN=lo oshrun -n 2 --timeout 2m ./gups 10

about:
  summary: An OpenSHMEM 1.6 library for C, C++ and Fortran
  license: MIT
  license_file: LICENSE
