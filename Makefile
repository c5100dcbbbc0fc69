# make           build the C library, its headers and the commands
# make install   install them under PREFIX, and under DESTDIR if that is set
# make dist      pack an installation that runs from wherever it is unpacked
# make dist-source   pack the source and its crates, to build with no network
# make demo      run GUPS on four PEs, in Rust and in C
# make test      run every test but those below
# make test-packages   build and use the tarballs, and the crate from git
# make test-fabrics    run the tests on real verbs and efa, and on aarch64; see docs/testing.md

PREFIX ?= /usr/local
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

# The recipes read paths from the environment, where no character needs quoting.
export CARGO DESTDIR PREFIX
export ONESIDE_TREE := $(TARGET)/tree
export ONESIDE_STAGE := $(TARGET)/stage

.PHONY: all install stage dist dist-source demo test test-packages test-fabrics clean

all:
	@capi/package/assemble "$$ONESIDE_TREE"

install: all
	@capi/package/install "$$ONESIDE_TREE" "$$DESTDIR$$PREFIX"
	@echo "Installed in $$DESTDIR$$PREFIX"

# The installation that the demo and the tests use.
stage: all
	@capi/package/install "$$ONESIDE_TREE" "$$ONESIDE_STAGE"

dist: all
	@name=oneside-$$("$$ONESIDE_TREE/bin/oshinfo" --version | cut -d ' ' -f 2)-$$(uname -m); \
	tar -czf "$$ONESIDE_TREE/../$$name.tar.gz" -C "$$ONESIDE_TREE" --owner=0 --group=0 --mode=go=u-w \
	    --transform "s,^,$$name/,S" bin include lib share && \
	echo "$$(dirname "$$ONESIDE_TREE")/$$name.tar.gz"

dist-source:
	@packaging/source "$${CARGO_TARGET_DIR:-target}"

demo: stage
	SHMEM_NPES=4 $(CARGO) run --release --example gups
	"$$ONESIDE_STAGE/bin/oshcc" -O2 examples/gups/gups.c -o "$$ONESIDE_STAGE/gups"
	"$$ONESIDE_STAGE/bin/oshrun" -n 4 "$$ONESIDE_STAGE/gups"

# Many tests mostly wait, so more run at once than there are cores.
test: stage
	@if [ -e tests/setup ]; then tests/setup; fi
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-$$(($$(nproc) + 2))} $(CARGO) test --workspace --no-fail-fast

test-packages: stage
	$(CARGO) test --workspace --test packages

test-fabrics: stage
	$(CARGO) test --workspace --test fabrics -- $(FABRICS)

clean:
	$(CARGO) clean
