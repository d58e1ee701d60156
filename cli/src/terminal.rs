//! Output for people and for scripts.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use comfy_table::{Cell, Color, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE_EXIT: i32 = 141;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "yaml")]
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Give `json` for scripts
    #[arg(short = 'o', long = "output", id = "output", value_enum, value_name = "FORMAT", default_value = "text")]
    format: Format,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Prints `value` as JSON, or else as `render` puts it.
    pub fn show<T: Serialize + ?Sized>(self, value: &T, render: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        say(if self.is_json() { serde_json::to_string_pretty(value)? } else { render(value) });
        Ok(())
    }
}

/// Prints a line, and ends the program if it cannot.
pub fn say(text: impl Display) {
    say_bytes(text.to_string().as_bytes());
}

pub fn say_bytes(line: &[u8]) {
    match io::stdout().write_all(&[line, b"\n"].concat()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(BROKEN_PIPE_EXIT),
        Err(error) => {
            remark(format_args!("error: cannot write the output: {error}"));
            std::process::exit(1);
        }
    }
}

/// Prints a line on standard error.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    remark(format_args!("warning: {text}"));
}

/// How much attention a piece of text deserves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

fn in_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

impl Tone {
    pub fn paint(self, text: impl Display) -> String {
        let code = match self {
            Tone::Good if in_colour() => 32,
            Tone::Warning if in_colour() => 33,
            Tone::Bad if in_colour() => 31,
            _ => return text.to_string(),
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }

    pub fn cell(self, text: impl Display) -> Cell {
        let cell = Cell::new(printable(&text.to_string()));
        match self {
            Tone::Good if in_colour() => cell.fg(Color::DarkGreen),
            Tone::Warning if in_colour() => cell.fg(Color::DarkYellow),
            Tone::Bad if in_colour() => cell.fg(Color::DarkRed),
            _ => cell,
        }
    }
}

/// Clients choose the names of groups, and must not be able to drive an administrator's terminal with them.
pub fn printable(text: &str) -> String {
    text.chars().map(|one| if one.is_control() { one.escape_default().to_string() } else { one.to_string() }).collect()
}

pub fn cell(text: impl Display) -> Cell {
    Tone::Plain.cell(text)
}

/// Columns without rules, as kubectl prints them.
pub fn table(header: impl IntoIterator<Item = impl Display>, rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING).set_header(header.into_iter().map(cell)).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// As in `0,2`, or a dash for none.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

/// As in `1 topic` and `2 topics`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A bar on standard error, drawn only on a terminal, and gone when dropped.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:15}] {percent:>3}% {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
