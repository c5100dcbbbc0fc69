//! From what failed to the settings that avoid it.
//!
//! Cases run from the plain to the special. So a failure is put down to a feature that has failed before, if
//! it uses one, and otherwise to the most special that it uses.

use oneside_runtime::job::Job;
use oneside_runtime::settings::Settings;

/// What an operation may rely on, from the plain to the special.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    SharedMemory,
    Packets,
    Writes,
    Reads,
    NicAtomics,
    Vectors,
    CqData,
    WriteOrder,
    Inject,
    PrivateEndpoints,
    /// Some rails, while others work.
    Rails,
}

impl Feature {
    const ALL: [Self; 11] = {
        use Feature::*;
        [
            SharedMemory,
            Packets,
            Writes,
            Reads,
            NicAtomics,
            Vectors,
            CqData,
            WriteOrder,
            Inject,
            PrivateEndpoints,
            Rails,
        ]
    };

    /// Its name in `SHMEM_OFI_AVOID`.
    fn word(self) -> Option<&'static str> {
        Some(match self {
            Self::Writes => "writes",
            Self::Reads => "reads",
            Self::Vectors => "vectors",
            Self::CqData => "cq_data",
            Self::WriteOrder => "write_order",
            Self::Inject => "inject",
            _ => return None,
        })
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(u16);

impl From<Feature> for Features {
    fn from(feature: Feature) -> Self {
        Self(1 << feature as u16)
    }
}

impl Features {
    pub fn with(self, feature: Feature, is_used: bool) -> Self {
        if is_used { self.union(feature.into()) } else { self }
    }

    pub fn without(self, feature: Feature) -> Self {
        Self(self.0 & !Self::from(feature).0)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 & Self::from(feature).0 != 0
    }

    fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().filter(move |&feature| self.has(feature))
    }
}

#[derive(Clone)]
pub struct CaseFailure {
    /// The operation, the PEs and what was wrong.
    pub text: String,
    pub uses: Features,
    /// The rail to which it was kept.
    pub rail: Option<usize>,
}

impl CaseFailure {
    pub fn encode(&self) -> String {
        format!(
            "{} {} {}",
            self.uses.0,
            self.rail.map(|rail| rail.to_string()).unwrap_or_default(),
            self.text
        )
    }

    pub fn decode(line: &str) -> Option<Self> {
        let (uses, rest) = line.split_once(' ')?;
        let (rail, text) = rest.split_once(' ')?;
        Some(Self { uses: Features(uses.parse().ok()?), rail: rail.parse().ok(), text: text.into() })
    }
}

/// The failures so far, and the settings under which they happened.
#[derive(Clone, Default)]
pub struct Diagnosis {
    pub failures: Vec<CaseFailure>,
    /// The domain of each rail.
    pub rails: Vec<String>,
    provider: String,
    avoided: String,
    names_domains: bool,
}

impl Diagnosis {
    /// Before a provider has been opened.
    pub fn at_start(settings: &Settings) -> Self {
        Self {
            provider: settings.ofi.provider.clone().unwrap_or_default(),
            avoided: settings.ofi.avoid.names().collect::<Vec<_>>().join(","),
            names_domains: !settings.ofi.domains.is_empty(),
            ..Self::default()
        }
    }

    pub fn new(job: &Job) -> Self {
        let mut diagnosis = Self::at_start(&job.settings);
        for (name, _) in job.network.iter().flat_map(|network| network.rail_bytes()) {
            let (provider, domain) = name.split_once(' ').expect("a rail is named by both");
            diagnosis.provider = provider.into();
            diagnosis.rails.push(domain.into());
        }
        diagnosis
    }

    pub fn avoids(&self, feature: Feature) -> bool {
        self.avoided.split(',').any(|word| Some(word) == feature.word())
    }

    fn good_rails(&self) -> Vec<&str> {
        let is_good = |&rail: &usize| self.failures.iter().all(|failure| failure.rail != Some(rail));
        (0..self.rails.len()).filter(is_good).map(|rail| &*self.rails[rail]).collect()
    }

    /// The feature at fault in each failure.
    pub fn culprits(&self) -> Vec<Feature> {
        let some_rails_work = (1..self.rails.len()).contains(&self.good_rails().len());
        let mut culprits = Vec::new();
        for CaseFailure { uses, .. } in &self.failures {
            let by_rail = some_rails_work && (uses.has(Feature::Writes) || uses.has(Feature::Reads));
            let known = uses.iter().find(|feature| culprits.contains(feature));
            let own = known.or(uses.iter().last()).unwrap_or(Feature::Packets);
            culprits.push(if by_rail { Feature::Rails } else { own });
        }
        culprits
    }

    /// The settings that avoid all of `culprits`, as a shell takes them.
    pub fn advice(&self, culprits: &[Feature]) -> String {
        let is_avoided = |&feature: &Feature| culprits.contains(&feature) || self.avoids(feature);
        let words: Vec<&str> =
            Feature::ALL.into_iter().filter(is_avoided).filter_map(Feature::word).collect();
        let setting = |feature| match feature {
            Feature::SharedMemory => "SHMEM_TRANSPORT=ofi".into(),
            Feature::Packets => match &*self.provider {
                "tcp" | "net" => "SHMEM_OFI_PROVIDER='tcp;ofi_rxm'".into(),
                other if self.names_domains && !other.ends_with("tcp;ofi_rxm") => {
                    "SHMEM_OFI_PROVIDER=tcp SHMEM_OFI_DOMAIN=".into()
                }
                _ => "SHMEM_OFI_PROVIDER=tcp".into(),
            },
            Feature::NicAtomics => "SHMEM_OFI_ATOMICS=host".into(),
            Feature::PrivateEndpoints => "SHMEM_OFI_STX_MAX=1".into(),
            Feature::Rails => format!("SHMEM_OFI_DOMAIN={}", self.good_rails().join(",")),
            _ => format!("SHMEM_OFI_AVOID={}", words.join(",")),
        };
        let mut settings: Vec<String> = culprits.iter().copied().map(setting).collect();
        settings.sort();
        settings.dedup();
        settings.join(" ")
    }

    /// What would avoid all failures so far, and one more in a case that `uses` these.
    pub fn advice_for(&self, uses: Features, rail: Option<usize>) -> String {
        let mut supposed = self.clone();
        supposed.failures.push(CaseFailure { text: String::new(), uses, rail });
        supposed.advice(&supposed.culprits())
    }
}

#[cfg(test)]
mod tests {
    use super::Feature::*;
    use super::*;

    fn advice(failures: &[(&[Feature], Option<usize>)]) -> String {
        let failure = |&(uses, rail): &(&[Feature], _)| {
            let uses = uses.iter().fold(Packets.into(), |all: Features, &one| all.with(one, true));
            CaseFailure::decode(&CaseFailure { text: "a b".into(), uses, rail }.encode()).unwrap()
        };
        let diagnosis = Diagnosis {
            failures: failures.iter().map(failure).collect(),
            rails: ["a", "b"].map(String::from).into(),
            avoided: "vectors".into(),
            ..Diagnosis::default()
        };
        diagnosis.advice(&diagnosis.culprits())
    }

    #[test]
    fn the_plainest_feature_that_fails_takes_the_blame() {
        let signal = (&[Writes, CqData][..], None);
        assert_eq!(advice(&[signal]), "SHMEM_OFI_AVOID=vectors,cq_data");
        assert_eq!(advice(&[(&[Writes], None), signal]), "SHMEM_OFI_AVOID=writes,vectors");
        assert_eq!(advice(&[(&[], None), signal]), "SHMEM_OFI_PROVIDER=tcp");
    }

    #[test]
    fn a_rail_is_blamed_only_if_another_works() {
        let [first, second, any] = [Some(0), Some(1), None].map(|rail| (&[Reads][..], rail));
        assert_eq!(advice(&[first, any]), "SHMEM_OFI_DOMAIN=b");
        assert_eq!(advice(&[first, second, any]), "SHMEM_OFI_AVOID=reads,vectors");
    }
}
