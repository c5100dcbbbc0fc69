//! C and C++ programs, built with the staged `oshcc` and `oshc++`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{build_once, files, mtimes, run_tool};
use super::stage::{root, stage, target};

/// How to build one executable. Objects are kept per source, so programs that share a source must give it
/// the same compiler flags, or they will rebuild it in turn.
pub struct Program {
    name: String,
    sources: Vec<PathBuf>,
    compile_flags: Vec<&'static str>,
    link_flags: Vec<&'static str>,
}

impl Program {
    /// From a source file, or a directory of them, relative to the repository.
    pub fn new(path: &str) -> Self {
        let name = Path::new(path).file_stem().unwrap().to_str().unwrap().to_owned();
        Self { name, sources: Vec::new(), compile_flags: Vec::new(), link_flags: Vec::new() }.add(path)
    }

    /// The executable for `tests/c/<name>.c`.
    pub fn test(name: &str) -> PathBuf {
        Self::new(&format!("tests/c/{name}.c")).build()
    }

    /// Links in a profiling tool that loses data, to show that the program notices.
    pub fn sabotaged(mut self) -> Self {
        self.name += "-sabotaged";
        self.add("tests/c/sabotage.c")
    }

    /// Adds a flag for both compiling and linking.
    pub fn flag(mut self, flag: &'static str) -> Self {
        self.compile_flags.push(flag);
        self.link_flag(flag)
    }

    /// Adds a flag for linking. The executable gets a name of its own.
    pub fn link_flag(mut self, flag: &'static str) -> Self {
        self.name += flag;
        self.link_flags.push(flag);
        self
    }

    /// Builds whatever is out of date, and returns the executable.
    pub fn build(&self) -> PathBuf {
        let objects: Vec<_> = self.sources.iter().map(|source| self.compile(source)).collect();
        let executable = target().join("c-tests").join(&self.name);
        let installed = [files(&stage().join("lib")), files(&stage().join("bin"))].concat();
        build_once(&executable, (mtimes(&objects), mtimes(&installed), &self.link_flags), || {
            let mut linker = compiler(&self.sources[0]);
            run_tool(linker.args(&self.link_flags).args(&objects).arg("-pthread").arg("-o").arg(&executable));
        });
        executable
    }

    /// The dynamic symbols that `nm` lists for `file` under `filter`, without their versions.
    pub fn symbols(file: &Path, filter: &str) -> BTreeSet<String> {
        let listing = run_tool(Command::new("nm").args(["--dynamic", "--portability", filter]).arg(file));
        listing.lines().filter_map(|line| line.split([' ', '@']).next()).map(str::to_owned).collect()
    }

    fn add(mut self, path: &str) -> Self {
        self.sources.extend(files(&root().join(path)).into_iter().filter(|file| !is_header(file)));
        self
    }

    fn compile(&self, source: &Path) -> PathBuf {
        let relative = source.strip_prefix(root()).unwrap();
        let object = target().join("c-tests/objects").join(relative).with_extension("o");
        let standard = if is_cpp(source) { "-std=c++11" } else { "-std=c11" };
        let flags = [&[standard, "-O1", "-Wall", "-Wextra", "-Werror"], &self.compile_flags[..]].concat();

        let mut inputs: Vec<_> =
            files(&root().join("tests/c")).into_iter().filter(|file| is_header(file)).collect();
        inputs.push(source.to_owned());
        inputs.extend(files(&stage().join("include")));
        build_once(&object, (mtimes(&inputs), &flags), || {
            run_tool(
                compiler(source)
                    .current_dir(root())
                    .args(&flags)
                    .arg("-c")
                    .arg(relative)
                    .arg("-o")
                    .arg(&object),
            );
        });
        object
    }
}

fn is_header(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "h")
}

fn is_cpp(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "cpp")
}

fn compiler(source: &Path) -> Command {
    Command::new(stage().join(if is_cpp(source) { "bin/oshc++" } else { "bin/oshcc" }))
}
