//! A case's figures, their targets, and the table that compares the sizes.

use comfy_table::{Table, presets};

/// A cost counts as linear while ten times the size costs at most fifteen times as much.
const LINEAR_ALLOWANCE: f64 = 1.5;

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure is there for context.
    None,
    /// From each size to the next.
    Linear,
    /// The ratio from each size to the next.
    RatioAtMost(f64),
    /// At the largest size.
    AtMost(f64),
}

pub struct Figure {
    name: &'static str,
    unit: &'static str,
    value: f64,
    target: Target,
}

impl Figure {
    pub fn new(name: &'static str, value: f64, unit: &'static str, target: Target) -> Self {
        Figure { name, unit, value, target }
    }

    pub fn seconds(name: &'static str, value: f64, target: Target) -> Self {
        Self::new(name, value, "s", target)
    }

    pub fn mebibytes(name: &'static str, value: f64, target: Target) -> Self {
        Self::new(name, value, "MiB", target)
    }
}

fn ratios(values: &[f64]) -> impl Iterator<Item = f64> {
    values.windows(2).map(|pair| pair[1] / pair[0])
}

fn joined(ratios: impl Iterator<Item = f64>) -> String {
    Vec::from_iter(ratios.map(|ratio| if ratio.is_finite() { format!("{ratio:.1}") } else { "-".into() })).join(", ")
}

impl Target {
    /// Its description, and whether these values meet it.
    fn judge(self, sizes: &[f64], values: &[f64], unit: &str) -> Option<(String, bool)> {
        let limits = match self {
            Target::None => return None,
            Target::AtMost(most) => return Some((format!("at most {most} {unit}"), *values.last()? <= most)),
            Target::Linear => Vec::from_iter(ratios(sizes).map(|ratio| ratio * LINEAR_ALLOWANCE)),
            Target::RatioAtMost(most) => vec![most; sizes.len() - 1],
        };
        let is_met = ratios(values).zip(&limits).all(|(ratio, limit)| ratio <= *limit);
        Some((format!("ratio at most {}", joined(limits.into_iter())), is_met))
    }
}

/// `runs` has the figures of each size.
pub fn print(unit: &str, sizes: &[usize], runs: &[Vec<Figure>]) {
    let columns = sizes.iter().map(|size| format!("{size} {unit}"));
    let header = ["Measure".to_owned()].into_iter().chain(columns).chain(["Ratio", "Target", "Met"].map(String::from));
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    let sizes = Vec::from_iter(sizes.iter().map(|size| *size as f64));
    for (position, Figure { name, unit, target, .. }) in runs.first().into_iter().flatten().enumerate() {
        let values = Vec::from_iter(runs.iter().map(|figures| figures[position].value));
        let decimals = match *unit {
            "s" => 3,
            "MiB" => 1,
            _ => 0,
        };
        let verdict = target.judge(&sizes, &values, unit);
        let verdict = verdict.map(|(target, is_met)| [target, if is_met { "yes" } else { "NO" }.into()]);
        let mut row = vec![name.to_string()];
        row.extend(values.iter().map(|value| format!("{value:.decimals$} {unit}")));
        row.push(joined(ratios(&values)));
        row.extend(verdict.unwrap_or_default());
        table.add_row(row);
    }
    println!("{table}");
}
