//! `--report`: one page that needs no other file and has no script. It shows the latest failure or hang.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use session::{Report, Stop};

use super::span::{Labels, Look, Span, harmless};
use super::text::{failure_name, lines_of};

/// How many lines a section has at most, and how many characters a piece of one.
const LINE_LIMIT: usize = 1500;
const PIECE_LIMIT: usize = 1000;

pub struct Page {
    path: PathBuf,
    title: String,
    verdict: String,
    appendix: String,
}

pub fn escape(text: &str) -> String {
    html_escape::encode_quoted_attribute(&harmless(text)).into_owned()
}

fn block(lines: &[Span]) -> String {
    let piece = |(look, text): &(Look, String)| {
        let end = text.char_indices().nth(PIECE_LIMIT).map_or(text.len(), |(end, _)| end);
        let text = escape(&text[..end]) + if end < text.len() { "…" } else { "" };
        if *look == Look::Plain {
            text
        } else {
            format!("<span class='{}'>{text}</span>", format!("{look:?}").to_lowercase())
        }
    };
    let shown =
        lines.iter().take(LINE_LIMIT).map(|line| line.parts().iter().map(piece).collect::<String>() + "\n");
    let more = (lines.len() > LINE_LIMIT).then(|| format!("({} more lines)", lines.len() - LINE_LIMIT));
    format!("<pre>{}</pre>", shown.chain(more).collect::<String>())
}

fn failure_title(stop: &Stop) -> Option<String> {
    let group = stop.groups.iter().find(|group| group.failure.is_some())?;
    Some(format!("{} in {}", failure_name(group.reason.as_ref()?), group.ranks.named_briefly()))
}

impl Page {
    /// A path that cannot be written is refused now, and not after the job has waited and failed.
    pub fn new(path: &Path) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let access =
            rustix::fs::access(if path.exists() { path } else { &folder }, rustix::fs::Access::WRITE_OK);
        access.with_context(|| format!("cannot write to {}", path.display()))?;
        ensure!(!path.is_dir(), "{} is a directory", path.display());
        let is_page =
            path.extension().is_some_and(|own| own.to_ascii_lowercase().to_string_lossy().starts_with("htm"));
        let is_other = || std::fs::read(path).is_ok_and(|own| !own.is_empty() && !own.starts_with(b"<!"));
        ensure!(
            is_page || !path.is_file() || !is_other(),
            "--report would overwrite {}, which is no page; name a new file, or one that ends in .html",
            path.display()
        );
        Ok(Self {
            path: path.to_owned(),
            title: "stacks".into(),
            verdict: String::new(),
            appendix: String::new(),
        })
    }

    pub fn add(&mut self, report: &Report, size: u32) -> Result<()> {
        let labels = Labels { shown: size != 1, is_brief: true };
        let text = |report| block(&lines_of(report, labels));
        match report {
            Report::Hang(hang) => {
                let sentences: String =
                    hang.sentences.iter().map(|sentence| format!("<p>{}</p>", escape(sentence))).collect();
                let drawing = super::graph::drawing(hang).unwrap_or_default();
                let table = block(&super::hang::table(hang, labels));
                (self.title, self.verdict) = (
                    super::hang::headline(hang),
                    format!("{sentences}<h2>Who waits for whom</h2>{drawing}{table}"),
                );
                self.appendix.clear();
            }
            Report::Stop(stop) => {
                let Some(title) = failure_title(stop) else { return Ok(()) };
                let cause = stop
                    .groups
                    .iter()
                    .find_map(|group| group.cause.as_deref())
                    .map(escape)
                    .unwrap_or_default();
                (self.title, self.verdict) =
                    (title, format!("<p>{cause}</p><h2>Where each rank is</h2>{}", text(report)));
                self.appendix.clear();
            }
            Report::Appendix(parts) => {
                let section = |(index, part): (usize, &Report)| match part {
                    Report::Listing(listing) => format!(
                        "{}<h3>{}</h3>",
                        if index == 0 { "<h2>Source</h2>" } else { "" },
                        escape(&listing.file)
                    ),
                    Report::Variables { .. } => "<h2>Local variables</h2>".into(),
                    _ => "<h2>Stacks</h2>".into(),
                };
                self.appendix = parts
                    .iter()
                    .enumerate()
                    .map(|(index, part)| section((index, part)) + &text(part))
                    .collect();
            }
            Report::Stacks(_) if self.verdict.is_empty() => self.appendix = text(report),
            _ => return Ok(()),
        }
        let Self { path, title, verdict, appendix } = &self;
        let (title, style) = (escape(title), include_str!("report.css"));
        let page = format!(
            "<!doctype html><html lang='en'><meta charset='utf-8'><meta name='viewport' content='width=device-width'>\n\
             <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>pardb: {title}</title><style>\n{style}</style>\n<h1>{title}</h1>\n{verdict}\n{appendix}\n</html>\n"
        );
        std::fs::write(path, page).with_context(|| format!("cannot write to {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use hang::{PATIENCE, Sight, State};
    use protocol::Frame;
    use protocol::mpi::*;
    use ranks::RankSet;

    use super::*;

    /// The even ranks receive from the next even one, and the odd ones wait for them in a barrier.
    fn sight(rank: u32, size: u32) -> Sight {
        let (name, kind, peer) = match rank % 2 {
            0 => ("MPI_Recv", Kind::Receive, Some((rank + 2) % size)),
            _ => ("MPI_Barrier", Kind::Collective(Needs::All), None),
        };
        let frame = Frame {
            function: Some("solve".into()),
            file: Some("solver.c".into()),
            line: Some(40 + rank % 2),
            ..Frame::default()
        };
        let world = Comm {
            name: "MPI_COMM_WORLD".into(),
            members: RankSet::below(size),
            collectives: (rank % 2).into(),
            ..Comm::default()
        };
        let record = Record {
            pulse: Pulse { still_for: PATIENCE, ..Pulse::default() },
            comms: [(0, world.into())].into(),
            operations: vec![Operation {
                call: name.into(),
                kind,
                comm: Some(0),
                peer,
                tag: peer.and(Some(0)),
                ordinal: 1,
                ..Operation::default()
            }],
            calls: vec![Call { name: name.into(), operations: vec![0], ..Call::default() }],
            ..Record::default()
        };
        let posture = Some(Posture { frame, ..Posture::default() });
        Sight {
            record: Ok(record.into()),
            posture,
            state: State::Running,
            is_confirmed: true,
            has_moved: false,
            has_polled: false,
        }
    }

    #[test]
    fn ten_thousand_ranks_make_a_short_page_and_bounded_json() {
        const SIZE: u32 = 10_000;
        let hang = hang::explain(&(0..SIZE).map(|rank| (rank, sight(rank, SIZE))).collect());
        assert_eq!(hang.culprits, (0..SIZE).step_by(2).collect());
        let (report, file) = (Report::Hang(hang), tempfile::NamedTempFile::new().unwrap());
        Page::new(file.path()).unwrap().add(&report, SIZE).unwrap();
        let page = std::fs::read_to_string(&file).unwrap();
        assert!(
            page.len() < 8000 && page.contains("from own rank + 2") && page.matches("<rect").count() == 2,
            "{page}"
        );
        let json: serde_json::Value = serde_json::from_str(&crate::render::json(&report)).unwrap();
        assert!(
            json["groups"].as_array().unwrap().len() == 1000
                && json["omitted"].as_str().unwrap().parse::<RankSet>().unwrap().len() == 9000
        );
    }
}
