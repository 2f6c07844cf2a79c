use serde_json::Value;

/// One line of pardb's JSON.
#[derive(Clone)]
pub struct Report(pub Value);

impl std::fmt::Debug for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(out, "{}", self.0)
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Report {
    pub fn parse(line: &str) -> Self {
        Self(serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON ({error}): {line}")))
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap()
    }

    /// A field, by a path such as `groups/0/frame/line`.
    pub fn get(&self, path: &str) -> String {
        text(self.0.pointer(&format!("/{path}")).unwrap_or_else(|| panic!("no {path} in {self:?}")))
    }

    pub fn groups(&self) -> &[Value] {
        self.0["groups"].as_array().unwrap_or_else(|| panic!("no groups in {self:?}"))
    }

    /// Each group on one line: its ranks, then the fields at the space-separated `paths`. A group may lack a field only
    /// if its path ends in `?`.
    pub fn table(&self, paths: &str) -> Vec<String> {
        let get_field = |group: &Value, path: &str| {
            let field = group.pointer(&format!("/{}", path.trim_end_matches('?'))).map(text);
            assert!(field.is_some() || path.ends_with('?'), "no {path} in the group {group} of {self:?}");
            field
        };
        let format_row = |group: &Value| {
            let paths = ["ranks"].into_iter().chain(paths.split(' '));
            paths.filter_map(|path| get_field(group, path)).collect::<Vec<_>>().join(" ")
        };
        self.groups().iter().map(format_row).collect()
    }

    /// As `0-3 breakpoint work 12`.
    pub fn stops(&self) -> Vec<String> {
        self.table("reason signal? code? frame/function? frame/line?")
    }

    /// The group that has this rank.
    pub fn of_rank(&self, rank: u32) -> Self {
        let has_it = |group: &&Value| {
            group["ranks"].as_str().unwrap().parse::<::ranks::RankSet>().unwrap().contains(rank)
        };
        Self(
            self.groups().iter().find(has_it).unwrap_or_else(|| panic!("no rank {rank} in {self:?}")).clone(),
        )
    }

    /// Of stacks: the ranks that have this function in one.
    pub fn ranks_in(&self, function: &str) -> String {
        let has_it = |&group: &usize| self.frames(group).iter().any(|frame| frame["function"] == function);
        let sets: Vec<::ranks::RankSet> = (0..self.groups().len())
            .filter(has_it)
            .map(|group| self.get(&format!("groups/{group}/ranks")).parse().unwrap())
            .collect();
        ::ranks::RankSet::union_of(&sets).to_string()
    }

    /// Checks that a field has all of these texts.
    pub fn assert_says(&self, path: &str, parts: &[&str]) {
        let text = self.get(path);
        parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in `{text}`"));
    }

    /// Of a diagnosis, as `error singletons`.
    pub fn findings(&self) -> Vec<String> {
        self.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| format!("{} {}", text(&own["severity"]), text(&own["code"])))
            .collect()
    }

    pub fn finding(&self, code: &str) -> Self {
        let found = self.0["findings"].as_array().unwrap().iter().find(|own| own["code"] == code);
        Self(found.unwrap_or_else(|| panic!("no {code} in {self:?}")).clone())
    }

    /// As `deadlock 0-1`.
    pub fn verdict(&self) -> String {
        format!("{} {}", self.get("verdict"), self.get("culprits")).trim_end().to_owned()
    }

    /// A field of the only group.
    pub fn only(&self, path: &str) -> String {
        assert_eq!(self.groups().len(), 1, "{self:?}");
        self.get(&format!("groups/0/{path}"))
    }

    pub fn line(&self) -> u64 {
        self.only("frame/line").parse().unwrap()
    }

    pub fn frames(&self, group: usize) -> &[Value] {
        self.groups()[group]["frames"].as_array().unwrap_or_else(|| panic!("no frames in {self:?}"))
    }

    /// The functions of the first stack, innermost first.
    pub fn functions(&self) -> Vec<&str> {
        self.frames(0).iter().map(|frame| frame["function"].as_str().unwrap_or("??")).collect()
    }
}
