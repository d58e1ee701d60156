//! The table of both sides' figures.

use crate::table;

/// What Paceline's figure must be. Ratios are to Kafka's.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    None,
    RatioAtMost(f64),
    RatioAtLeast(f64),
    OwnAtMost(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    target: Target,
}

impl Figure {
    pub fn new(name: &'static str, value: f64, target: Target) -> Self {
        Figure { name, value, target }
    }
}

/// One workload with one client. A side that was left out, or failed, has no figures.
pub struct Comparison {
    pub workload: String,
    pub client: String,
    pub kafka: Vec<Figure>,
    pub paceline: Vec<Figure>,
}

impl Comparison {
    fn row(&self, index: usize) -> Option<[String; 8]> {
        let figure = self.kafka.get(index).or(self.paceline.get(index))?;
        let [kafka, paceline] = [&self.kafka, &self.paceline].map(|side| side.get(index).map(|figure| figure.value));
        let ratio = paceline.zip(kafka).map(|(paceline, kafka)| paceline / kafka);
        let (target, met) = match figure.target {
            Target::None => (String::new(), None),
            Target::RatioAtMost(most) => (format!("ratio ≤ {most:.2}"), ratio.map(|ratio| ratio <= most)),
            Target::RatioAtLeast(least) => (format!("ratio ≥ {least:.2}"), ratio.map(|ratio| ratio >= least)),
            Target::OwnAtMost(most) => (format!("Paceline ≤ {most:.2}"), paceline.map(|own| own <= most)),
        };
        let [kafka, paceline, ratio] = [kafka, paceline, ratio].map(|value| value.map(rounded).unwrap_or_default());
        let met = met.map_or("", |met| if met { "yes" } else { "no" });
        Some([
            self.workload.clone(),
            self.client.clone(),
            figure.name.into(),
            kafka,
            paceline,
            ratio,
            target,
            met.into(),
        ])
    }
}

pub fn rounded(value: f64) -> String {
    if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") }
}

pub fn print(comparisons: &[Comparison]) {
    let rows = comparisons.iter().flat_map(|comparison| (0..).map_while(|index| comparison.row(index)));
    table::print(["Workload", "Client", "Figure", "Kafka", "Paceline", "Ratio", "Target", "Met"], rows);
}
