import os

from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack.package import *


class Oneside(MakefilePackage):
    """An OpenSHMEM 1.6 library for C, C++ and Fortran, over shared memory and libfabric."""

    # `make dist-source` makes the tarball. Spack looks for it in the working directory, and in its mirrors.
    url = f"file://{os.getcwd()}/oneside-0.1.0.tar.gz"
    manual_download = True

    license("MIT")

    version("0.1.0")

    variant("ofi", default=True, description="Use Spack's libfabric between nodes, and not the system's")

    depends_on("c", type="build")
    depends_on("rust@1.89:", type="build")
    depends_on("libfabric@1.17:", type="run", when="+ofi")

    requires("platform=linux", msg="Oneside needs Linux")

    sanity_check_is_file = ["bin/oshcc", "bin/oshrun", "include/shmem.h", "lib/libshmem.so"]

    @property
    def install_targets(self):
        return ["install", f"PREFIX={self.prefix}"]

    @property
    def libs(self):
        return find_libraries("libshmem", self.prefix.lib)

    def check(self):
        make("demo")

    def setup_build_environment(self, env):
        env.set("CARGO_HOME", os.path.join(self.stage.path, "cargo"))
        env.set("CARGO_NET_OFFLINE", "true")

    def setup_run_environment(self, env):
        if self.spec.satisfies("+ofi"):
            env.set("SHMEM_OFI_LIBRARY", self.spec["libfabric"].libs[0])
