//! `doctor`, and findings that are told unasked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use protocol::{Answer, Build, Finding, Location, Query, Reason, Request, Resume, Severity, base_name};
use ranks::{Groups, RankSet};

use super::Call;
use crate::sources::no_source;
use crate::waiting::Patience;
use crate::{Diagnosis, Report, Session};

/// How long the launcher gets to start the ranks, and MPI to start in them.
const START_PATIENCE: Duration = Duration::from_secs(60);
const INIT_PATIENCE: Duration = Duration::from_secs(30);

/// For what has kept the agent from a rank.
pub fn refusal(error: protocol::Error) -> Finding {
    let text = error.message;
    match error.kind == protocol::ErrorKind::PtraceDenied {
        true => Severity::Error.finding(
            "ptrace-denied",
            "",
            text,
            "sudo sysctl kernel.yama.ptrace_scope=0  # in Docker: --cap-add=SYS_PTRACE".into(),
        ),
        false => Severity::Error.finding(
            "not-traced",
            "",
            text,
            "pardb attach --name PROGRAM  # once the job runs".into(),
        ),
    }
}

fn quoted(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}

/// Asks the loader, which then runs nothing of the program.
fn missing_libraries(program: &Path, launcher: &std::ffi::OsStr, has_started: bool) -> Option<Finding> {
    let listed = Command::new("ldd").arg("-r").arg(program).output().ok()?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let missing: Vec<_> =
        listed.lines().filter_map(|line| Some(line.split_once(" => not found")?.0.trim())).collect();
    let mut undefined =
        listed.lines().filter_map(|line| line.strip_prefix("undefined symbol: ")?.split([',', '\t']).next());
    if let Some(name) = undefined.find(|name| missing.is_empty() && name.to_lowercase().starts_with("mpi_")) {
        let message =
            format!("{} calls {name}, which the MPI that it loads does not have", program.display());
        let fix = "make clean && make  # with the compiler wrapper of the MPI that you load".into();
        return Some(Severity::Error.finding("missing-library", &program.to_string_lossy(), message, fix));
    }
    // The ranks have found their libraries, perhaps by variables that only the launcher sets.
    if has_started {
        return None;
    }
    let commands = [launcher, "mpicc".as_ref()].map(|name| job::find_program(name, "/".as_ref()));
    let near = [program.to_owned()]
        .into_iter()
        .chain(commands.into_iter().flatten())
        .filter_map(|path| Some(path.parent()?.to_owned()));
    let mut folders =
        near.flat_map(|folder| [".", "lib", "../lib", "../lib64"].map(|part| folder.join(part)));
    let first = missing.first()?;
    let folder =
        folders.find(|folder| folder.join(first).exists()).and_then(|folder| folder.canonicalize().ok());
    let folder = quoted(&folder.unwrap_or_else(|| PathBuf::from(format!("/folder/of/{first}"))));
    let message =
        format!("{} cannot start, since the loader does not find {}", program.display(), missing.join(", "));
    let fix = format!("export LD_LIBRARY_PATH={folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}");
    Some(Severity::Error.finding("missing-library", &program.to_string_lossy(), message, fix))
}

/// Several programs in one job are usual. Two of one name, or two MPIs, are not.
fn different_builds(builds: &Groups<Build>) -> Vec<Finding> {
    let mut kinds = BTreeMap::<_, Groups<_>>::new();
    for (ranks, build) in builds.iter() {
        let kind = if build.mpi.is_some() { "the MPI library" } else { base_name(&build.path) };
        kinds.entry(kind).or_default().add(ranks, (&build.build_id, &build.path));
    }
    let finding = |(kind, versions): (&str, Groups<(&Option<String>, &String)>)| {
        let is_split =
            versions.select(|version| Some(version.0)).iter().any(|(ranks, _)| *ranks != versions.ranks());
        let sides = versions.by_rank().into_iter().take(4).map(|(ranks, (id, path))| {
            format!("{}: {path}, build {:.8}", ranks.named_briefly(), id.as_deref().unwrap_or("unknown"))
        });
        let message =
            format!("the ranks run different builds of {kind} ({})", sides.collect::<Vec<_>>().join("; "));
        let mut paths: Vec<_> = versions.iter().map(|(_, version)| quoted(version.1.as_ref())).collect();
        paths.dedup();
        let fix =
            format!("ls -lL {}  # on each node; keep one build, and start the job again", paths.join(" "));
        is_split.then(|| Severity::Warning.finding("different-builds", kind, message, fix))
    };
    kinds.into_iter().filter_map(finding).collect()
}

impl Session {
    pub(crate) fn tell_findings(&mut self, findings: Groups<Finding>) {
        let findings = findings.select(|own| Some(self.fit_to_line(own.clone())));
        if let Some(gathered) = &mut self.gathered_findings {
            return gathered.merge(findings);
        }
        // Other ranks will find the same in a moment, so the ranks are left out.
        let new = findings
            .into_iter()
            .filter(|(_, own)| self.told_findings.insert((own.code.clone(), own.subject.clone())));
        let findings: Vec<_> = new.map(|(_, finding)| (RankSet::default(), finding)).collect();
        if !findings.is_empty() {
            self.say(Report::Diagnosis(Diagnosis { findings, examined: None }));
        }
    }

    fn find(&mut self, finding: Finding) {
        self.tell_findings([(RankSet::all(), finding)].into_iter().collect());
    }

    /// Checks the live job, or else the launcher line.
    pub fn doctor(&mut self) -> Result<()> {
        self.gathered_findings = Some(Groups::default());
        let builds = if self.live_job().is_some() { self.examine_ranks() } else { self.rehearse() };
        let (gathered, builds) = (self.gathered_findings.take().unwrap_or_default(), builds?);
        let all = builds.ranks();
        let mut findings: Vec<_> = gathered.into_iter().collect();
        // What has turned out to be an error was only suspected before.
        let errors: Vec<_> = findings
            .iter()
            .filter(|own| own.1.severity == Severity::Error)
            .map(|own| own.1.code.clone())
            .collect();
        findings.retain(|(_, own)| own.severity == Severity::Error || !errors.contains(&own.code));
        findings
            .iter_mut()
            .filter(|own| all.without(&own.0).is_empty())
            .for_each(|own| own.0 = RankSet::default());
        // The wrong library explains a launcher that does not fit.
        findings.sort_by_key(|(_, own)| own.code != "other-mpi");
        self.is_unwell = !errors.is_empty();
        let describe = |(ranks, build): (&RankSet, &Build)| {
            format!(
                "{}: {}{}",
                ranks.named_briefly(),
                build.mpi.as_ref().map(|name| format!("{name}, ")).unwrap_or_default(),
                build.path
            )
        };
        let mut examined = builds.by_rank();
        examined.sort_by_key(|(_, build)| build.mpi.is_some());
        self.say(Report::Diagnosis(Diagnosis {
            findings,
            examined: Some(examined.into_iter().map(describe).collect()),
        }));
        Ok(())
    }

    pub(super) fn doctor_command(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments().and_then(|()| self.doctor())
    }

    fn examine_ranks(&mut self) -> Result<Groups<Build>> {
        let (answers, _) = self.ask(&RankSet::all(), None, Query::Diagnose)?;
        self.tell_findings(
            answers.select(|answer| if let Answer::Finding(own) = answer { Some(own.clone()) } else { None }),
        );
        let builds =
            answers.select(|answer| if let Answer::Build(own) = answer { Some(own.clone()) } else { None });
        for (_, build) in builds.iter() {
            let missing: Vec<_> = build.sources.iter().filter(|file| self.source(file).is_err()).collect();
            missing.first().inspect(|file| self.find(no_source(file, &build.path, build.mpi.is_some())));
        }
        different_builds(&builds).into_iter().for_each(|finding| self.find(finding));
        Ok(builds)
    }

    /// Starts the job, but has each rank call `MPI_Init` in the place of its first instruction.
    fn rehearse(&mut self) -> Result<Groups<Build>> {
        anyhow::ensure!(
            self.job.as_ref().is_none_or(|job| job.is_over()),
            "`doctor` would start the job anew, and the last one has not ended"
        );
        let builds = self.rehearse_once()?;
        let is_unusual = builds.ranks_where(|build| build.mismatch.is_some()).len() > 1;
        if !is_unusual || self.has_found_errors() {
            return Ok(builds);
        }
        // Some mismatched pairs read uninitialised memory, and work only while the heap is fresh. This is not for the
        // first try, since it fills all that is allocated, and a singleton of Intel MPI asks for 2 GB.
        self.launch.environment.push(("MALLOC_PERTURB_".into(), Some("165".into())));
        let builds = self.rehearse_once();
        self.launch.environment.pop();
        builds
    }

    fn has_found_errors(&self) -> bool {
        self.gathered_findings.iter().flat_map(Groups::iter).any(|(_, own)| own.severity == Severity::Error)
    }

    fn rehearse_once(&mut self) -> Result<Groups<Build>> {
        // The redirections of the last `run` would empty its files.
        let (table, arguments) = (std::mem::take(&mut self.breakpoints), self.launch.arguments.take());
        let builds = self
            .add_breakpoint(Location::Entry, RankSet::all(), false, None)
            .and_then(|_| self.rehearse_at_entry());
        self.console.progress(None);
        (self.breakpoints, self.launch.arguments) = (table, arguments);
        self.end_job()?;
        self.job_status = 0;
        self.send_breakpoints().and(builds)
    }

    fn rehearse_at_entry(&mut self) -> Result<Groups<Build>> {
        self.launch_job("", None)?;
        self.wait(RankSet::all(), Patience::Until(Instant::now() + START_PATIENCE))?;
        let job = self.job()?;
        let (ready, ending) =
            (job.stopped.ranks_where(|reason| matches!(reason, Reason::Breakpoint(_))), job.ending);
        if ready.is_empty() || ready != job.all().intersection(&self.wanted_ranks) {
            self.check_libraries(false);
            if self.gathered_findings.as_ref().is_some_and(Groups::is_empty) {
                let how = ending.map_or("did not bring all ranks to their program".into(), |ending| {
                    format!("{ending} before its ranks had started")
                });
                self.find(Severity::Error.finding(
                    "launch-failed",
                    "",
                    format!("the launcher {how}"),
                    self.line_text() + "  # see what it says by itself",
                ));
            }
            return Ok(Groups::default());
        }
        self.check_libraries(true);
        let builds = self.examine_ranks()?;
        let with_mpi = builds.ranks_where(|build| build.mpi.is_some() && build.path.contains(".so"));
        if builds.ranks_where(|build| build.mpi.is_some()).is_empty() {
            let message = "the program links no MPI library; one that it opens later can be checked by `doctor` at the prompt".into();
            self.find(Severity::Note.finding(
                "no-mpi",
                "",
                message,
                format!("pardb -ex 'tbreak PMPI_Comm_rank' -ex run -ex doctor {}", self.line_text()),
            ));
        }
        if with_mpi == self.job()?.all() && !self.has_found_errors() {
            self.start_mpi(&with_mpi, &builds)?;
        }
        Ok(builds)
    }

    fn check_libraries(&mut self, has_started: bool) {
        let programs =
            self.line.iter().flat_map(|line| line.programs.iter().map(|program| (program, &line.words[0])));
        let findings: Vec<_> = programs
            .filter_map(|(program, launcher)| missing_libraries(program, launcher, has_started))
            .collect();
        findings.into_iter().for_each(|finding| self.find(finding));
    }

    /// A rank knows only its own program, and nothing of the launcher line.
    fn fit_to_line(&self, mut finding: Finding) -> Finding {
        let Some(line) = &self.line else { return finding };
        let is_launch = matches!(&*finding.code, "launcher-mismatch" | "singletons" | "init-failed");
        match finding.fix.split_once(" -n ").filter(|_| is_launch && !finding.fix.contains("  # ")) {
            Some((launcher, _)) if line.starters.len() > 1 => {
                finding.fix = format!(
                    "{launcher} {}",
                    shell_words::join(line.words[1..].iter().map(|word| word.to_string_lossy()))
                )
            }
            Some(_) => finding.fix = format!("{} {}", finding.fix, line.arguments_text()).trim_end().into(),
            None if finding.fix.starts_with("export LD_LIBRARY_PATH")
                && self.line_text().contains("LD_LIBRARY_PATH") =>
            {
                finding.fix += "  # and take LD_LIBRARY_PATH off the launcher line, where it overrides this"
            }
            None => {}
        }
        finding
    }

    fn start_mpi(&mut self, ranks: &RankSet, builds: &Groups<Build>) -> Result<()> {
        self.breakpoints = Default::default();
        self.send_breakpoints()?;
        self.job.iter_mut().for_each(|job| job.note_resumed(ranks));
        self.request(Request::Resume(ranks.clone(), Resume::Divert("MPI_Init".into())))?;
        self.wait(RankSet::all(), Patience::Until(Instant::now() + INIT_PATIENCE))?;
        let job = self.job()?;
        if job.stopped.ranks_where(|reason| *reason == Reason::Step) == *ranks {
            // It has worked, whatever the families are.
            let is_in_doubt = |own: &Finding| {
                own.code == "launcher-mismatch" && own.severity != Severity::Error && ranks.len() > 1
            };
            let is_known = self.launch.records;
            self.gathered_findings = self
                .gathered_findings
                .take()
                .map(|all| all.select(|own| Some(own.clone()).filter(|own| !(is_known && is_in_doubt(own)))));
            return Ok(());
        }
        let how = if job.running == *ranks {
            format!("has not returned after {} seconds", INIT_PATIENCE.as_secs())
        } else {
            "fails".into()
        };
        // Ranks with different libraries need no launcher to blame.
        let is_mixed = builds.select(|build| build.mpi.as_ref().map(|_| build.build_id.clone())).len() > 1;
        let mismatches = builds.select(|build| build.mismatch.clone().filter(|_| !is_mixed));
        let fix = mismatches
            .iter()
            .next()
            .map_or(self.line_text() + "  # see what MPI says by itself", |(_, own)| own.fix.clone());
        self.find(Severity::Error.finding(
            "init-failed",
            "",
            format!(
                "MPI_Init {how} {}",
                if is_mixed { "while the ranks load different MPI libraries" } else { "under this launcher" }
            ),
            fix,
        ));
        self.tell_findings(mismatches);
        Ok(())
    }

    fn line_text(&self) -> String {
        shell_words::join(self.line.iter().flat_map(|line| &line.words).map(|word| word.to_string_lossy()))
    }
}
