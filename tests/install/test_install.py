"""The installed tree and the Debian package, as their users meet them."""

from scripted import BUILD, ScriptCase, find, main

PROJECT = """cmake_minimum_required(VERSION 3.16)
project(User C)
find_package(Tutti 0.1 REQUIRED)
add_executable(through_cmake $ENV{SOURCE}/tests/launchers/sum_ranks.c)
target_link_libraries(through_cmake PRIVATE Tutti::nccl)
install(TARGETS through_cmake)
"""


class InstallCase(ScriptCase):
    def setUp(self) -> None:
        super().setUp()
        self.variables["PATH"] = self.variables["PATH"].removeprefix(f"{BUILD / 'bin'}:")

    def check_tree(self, prefix: str) -> None:
        names = self.run_script(f"cd {prefix} && find . ! -type d").split()
        nccl = [name for name in names if "libnccl.so" in name or name.endswith("/nccl.h")]
        self.assertCountEqual(
            nccl, ["./lib/tutti/libnccl.so", "./lib/tutti/libnccl.so.2", "./include/tutti/nccl.h"]
        )
        self.assertIn("./share/bash-completion/completions/tutti", names)
        self.run_script(
            f"! grep -rIF -e $BUILD -e $SOURCE/ -e $PWD {prefix}/lib {prefix}/share/*sh*"
        )

        # Through a link, as from ~/bin.
        self.run_script(f"ln -sf $PWD/{prefix}/bin/tutti tutti")
        library = self.run_script("./tutti run printenv LD_PRELOAD 2>/dev/null")
        self.assertEqual(library, f"{self.folder.resolve()}/{prefix}/lib/tutti/libnccl.so.2\n")
        log = self.run_script(
            "NCCL_ENV_PLUGIN=tutti NCCL_DEBUG=INFO ./tutti bench --sizes 8 -n 1 --batches 1"
        )
        self.assertIn(f"{prefix}/lib/tutti/libnccl-env-tutti.so", log)
        self.run_script(f"test -f {prefix}/lib/libnccl-env-tutti.so")


class Tree(InstallCase):
    def test_a_moved_tree_serves_cmake_and_pkg_config(self) -> None:
        find("pkg-config")
        (self.folder / "CMakeLists.txt").write_text(PROJECT)
        self.run_script("cmake --install $BUILD --prefix first && mv first moved")
        self.check_tree("moved")
        self.run_script(
            """cmake -B build -DCMAKE_PREFIX_PATH=$PWD/moved -DCMAKE_INSTALL_PREFIX=$PWD -G Ninja
            cmake --build build --target install
            export PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig
            cc $SOURCE/tests/launchers/sum_ranks.c -o bin/through_pkg_config \
              $(pkg-config --cflags --libs tutti)"""
        )
        for program in ("bin/through_cmake", "bin/through_pkg_config"):
            self.assertEqual(self.run_script(program), "rank 0 of 1: 0 0 0\n")
            self.assertRegex(self.run_script(f"ldd {program}"), r"libnccl\.so\.2 => .*/moved/lib/")
            self.assertIn("rank 3 of 4: 6 6 6", self.run_script(f"./tutti run -n 4 {program}"))


class Package(InstallCase):
    def test_the_package_holds_the_tree_and_needs_only_the_c_library(self) -> None:
        for program in ("dpkg-deb", "dpkg-shlibdeps", "file"):
            find(program)
        self.run_script("cpack --config $BUILD/CPackConfig.cmake -B . && dpkg-deb -R *.deb root")
        self.check_tree("root/usr")
        depends = self.run_script("dpkg-deb --field tutti_*.deb Depends")
        self.assertCountEqual(
            [entry.split()[0] for entry in depends.split(",")], ["libc6", "libgcc-s1"]
        )
        # A shlibs file would offer the library to other packages.
        self.assertNotIn("shlibs", self.run_script("ls root/DEBIAN"))
        for line in self.run_script("dpkg-deb --contents *.deb").splitlines():
            self.assertRegex(line, r"^(drwxr-xr-x|-rw[-x]r-[-x]r-[-x]|lrwxrwxrwx) root/root ")


if __name__ == "__main__":
    main()
