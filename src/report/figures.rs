//! Figures for a paper, as one SVG. An arm has its own marker and dashes, so it can be told apart in grey.

use std::fmt::Write;

use askama::filters::{Html, escape};

use super::chart::{Plane, Scale, Tick};
use super::curve::Curve;
use super::format;
use super::job::NamedArm;
use super::progress::has_interim_rewards;
use super::score::Score;
use crate::error::{Error, Result};

const WIDTH: f64 = 640.0;
/// Of the plots. The arms' names stand in the margins.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 440.0;
const PLOT_HEIGHT: f64 = 220.0;
const ROW: f64 = 22.0;
const NOTE_CHARS: usize = 100;
const NAME_CHARS: usize = 22;
/// From Okabe and Ito's palette for colour-blind readers.
const COLOURS: [&str; 6] = ["#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];
const DASHES: [&str; 6] = ["none", "7 3", "2 3", "9 3 2 3", "14 4", "2 2 2 6"];
const MARKERS: [&str; 5] = [
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0z",
    "m-4 -4h8v8h-8z",
    "m0 -5.5l5 9h-10z",
    "m0 -5.5l5.5 5.5l-5.5 5.5l-5.5 -5.5z",
    "m0 5.5l5 -9h-10z",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Figure {
    /// Reward by arm, with intervals
    Arms,
    /// Reward over the agent's time
    Time,
    /// Reward against cost
    Cost,
}

/// With no `only`, every figure for which there are data, one below the other.
pub fn svg(arms: &[NamedArm], only: Option<Figure>) -> Result<String> {
    let scores = Vec::from_iter(arms.iter().map(|it| Score::of(&it.arm.trials)));
    let has_time = arms.iter().flat_map(|it| &it.arm.trials).any(has_interim_rewards);
    let has_cost = scores.iter().any(|score| score.spend.usage.total() > 0);
    match only {
        Some(Figure::Time) if !has_time => {
            return Err(
                Error::input("no trial has an interim reward").hint("`lhtb-docker regrade --at all` can give them")
            );
        }
        Some(Figure::Cost) if !has_cost => return Err(Error::input("no trial has used any tokens")),
        _ => {}
    }
    let mut canvas = Canvas::default();
    let wants = |figure| only.is_none_or(|only| only == figure);
    if wants(Figure::Arms) {
        canvas.by_arm(arms, &scores);
    }
    if wants(Figure::Time) && has_time {
        canvas.over_time(arms);
    }
    if wants(Figure::Cost) && has_cost {
        canvas.against_cost(arms, &scores);
        canvas.cost_notes(arms, &scores);
    }
    canvas.standings(arms, &scores);
    if let Some(moment) = arms.iter().find_map(|it| it.job.moment) {
        canvas.note(&moment.sentence());
    }
    let Canvas { shapes, top: height } = canvas;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\">\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"#fff\"/>\n{shapes}</svg>\n"
    ))
}

#[derive(Default)]
struct Canvas {
    shapes: String,
    /// Where the next figure begins.
    top: f64,
}

/// A plot's scales, and its box on the canvas.
struct Plot {
    x: Scale,
    y: Scale,
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Plot {
    fn place(&self, x: f64, y: f64) -> (f64, f64) {
        (
            self.left + self.x.fraction(x) * (self.right - self.left),
            self.bottom - self.y.fraction(y) * (self.bottom - self.top),
        )
    }
}

impl Canvas {
    fn by_arm(&mut self, arms: &[NamedArm], scores: &[Score]) {
        let x = reward_scale(scores);
        let plot = Plot {
            left: 170.0,
            right: WIDTH - 70.0,
            ..self.begin("Reward by arm", x, x, ROW * arms.len() as f64 + 8.0)
        };
        self.x_axis(&plot, x.ticks(), "Mean reward, with its 95% interval");
        for (index, (arm, score)) in arms.iter().zip(scores).enumerate() {
            let y = plot.top + 4.0 + ROW * (index as f64 + 0.5);
            let at = |reward| plot.place(reward, 0.0).0;
            self.text(plot.left - 10.0, y + 4.0, "end", &format::shortened(arm.name, NAME_CHARS));
            if let Some([low, high]) = score.interval.map(|ends| ends.map(at)) {
                self.line(&format!("M{low:.1} {y}H{high:.1}m0 -4v8M{low:.1} {y}m0 -4v8"), colour(index), 1.5, "none");
            }
            self.marker(at(score.mean), y, index);
            self.text(plot.right + 12.0, y + 4.0, "start", &format!("{:.3}", score.mean));
        }
    }

    fn over_time(&mut self, arms: &[NamedArm]) {
        let curves = Curve::of_all(&Vec::from_iter(arms.iter().map(|it| it.arm)));
        let Plane { x, y } = Curve::plane(&curves);
        let plot = self.begin("Reward over time", x, y, plot_height(arms));
        self.x_axis(&plot, x.time_ticks(), "The agent's time");
        self.y_axis(&plot, "Mean reward, with its 95% interval");
        for (index, curve) in curves.iter().enumerate().filter(|(_, curve)| !curve.lows.is_empty()) {
            let corners = curve.band().into_iter().map(|(x, y)| plot.place(x, y));
            let corners = Vec::from_iter(corners.map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
            let _ =
                writeln!(self.shapes, r#"<polygon points="{corners}" fill="{}" fill-opacity="0.12"/>"#, colour(index));
        }
        for (index, curve) in curves.iter().enumerate() {
            let places = Vec::from_iter(curve.means.iter().map(|&(x, y)| plot.place(x, y)));
            let steps = String::from_iter(places.iter().map(|(x, y)| format!("H{x:.1}V{y:.1}")));
            let (x, y) = places[0];
            self.line(&format!("M{x:.1} {y:.1}{steps}"), colour(index), 1.6, DASHES[index % DASHES.len()]);
            let (x, y) = places[places.len() - 1];
            self.marker(x, y, index);
        }
        self.legend(&plot, arms, true);
    }

    /// In tokens, unless every arm that used any has a price.
    fn against_cost(&mut self, arms: &[NamedArm], scores: &[Score]) {
        let is_priced = scores.iter().all(|score| score.unpriced == 0);
        let total = |score: &Score| {
            if is_priced { score.spend.cost_usd.unwrap_or_default() } else { score.spend.usage.total() as f64 / 1e3 }
        };
        let costs = Vec::from_iter(scores.iter().map(|score| total(score) / score.planned.max(1) as f64));
        let x = Scale::over(costs.iter().map(|cost| cost * 1.05)).rounded();
        let plot = self.begin("Reward against cost", x, reward_scale(scores), plot_height(arms));
        self.x_axis(
            &plot,
            x.ticks(),
            if is_priced { "Mean cost of a trial, in US dollars" } else { "Mean tokens of a trial, in thousands" },
        );
        self.y_axis(&plot, "Mean reward, with its 95% interval");
        for (index, (score, &cost)) in scores.iter().zip(&costs).enumerate() {
            if let Some([(x, low), (_, high)]) = score.interval.map(|ends| ends.map(|end| plot.place(cost, end))) {
                self.line(
                    &format!("M{x:.1} {low:.1}V{high:.1}m-4 0h8M{x:.1} {low:.1}m-4 0h8"),
                    colour(index),
                    1.2,
                    "none",
                );
            }
            let (x, y) = plot.place(cost, score.mean);
            self.marker(x, y, index);
        }
        self.legend(&plot, arms, false);
    }

    /// A line below the figures for each arm that has void or doubted rewards.
    fn standings(&mut self, arms: &[NamedArm], scores: &[Score]) {
        for (arm, score) in arms.iter().zip(scores) {
            if let Some(standings) = score.standings() {
                let name = format::shortened(arm.name, NAME_CHARS);
                self.note(&format!("{name}: {standings}"));
            }
        }
    }

    fn cost_notes(&mut self, arms: &[NamedArm], scores: &[Score]) {
        for (arm, score) in arms.iter().zip(scores) {
            let name = format::shortened(arm.name, NAME_CHARS);
            for part in score.cost_note().iter().flat_map(|note| note.split("; ")) {
                self.note(&format!("{name}: {part}"));
            }
        }
    }

    fn note(&mut self, text: &str) {
        self.text(16.0, self.top + ROW / 2.0, "start", &format::shortened(text, NOTE_CHARS));
        self.top += ROW;
    }

    fn begin(&mut self, title: &str, x: Scale, y: Scale, height: f64) -> Plot {
        let top = self.top + 40.0;
        let _ = writeln!(
            self.shapes,
            r#"<text x="16" y="{}" font-size="14" font-weight="bold">{title}</text>"#,
            top - 16.0
        );
        self.top = top + height + 52.0;
        Plot { x, y, left: LEFT, right: RIGHT, top, bottom: top + height }
    }

    fn x_axis(&mut self, plot: &Plot, ticks: Vec<Tick>, label: &str) {
        for tick in ticks {
            let (x, _) = plot.place(tick.value, 0.0);
            self.line(&format!("M{x:.1} {}V{}", plot.top, plot.bottom), "#e2e2e2", 1.0, "none");
            self.text(x, plot.bottom + 16.0, "middle", &tick.label);
        }
        self.line(&format!("M{} {}H{}", plot.left, plot.bottom, plot.right), "#444", 1.0, "none");
        self.text((plot.left + plot.right) / 2.0, plot.bottom + 36.0, "middle", label);
    }

    fn y_axis(&mut self, plot: &Plot, label: &str) {
        for tick in plot.y.ticks() {
            let (_, y) = plot.place(0.0, tick.value);
            if y < plot.bottom - 0.5 {
                self.line(&format!("M{} {y:.1}H{}", plot.left, plot.right), "#e2e2e2", 1.0, "none");
            }
            self.text(plot.left - 8.0, y + 4.0, "end", &tick.label);
        }
        let middle = (plot.top + plot.bottom) / 2.0;
        let _ = writeln!(
            self.shapes,
            r#"<text transform="translate(22 {middle}) rotate(-90)" text-anchor="middle">{label}</text>"#
        );
    }

    fn legend(&mut self, plot: &Plot, arms: &[NamedArm], has_lines: bool) {
        for (index, arm) in arms.iter().enumerate() {
            let x = plot.right + 24.0;
            let y = plot.top + ROW * (index as f64 + 0.5);
            if has_lines {
                self.line(&format!("M{x} {y}h26"), colour(index), 1.6, DASHES[index % DASHES.len()]);
            }
            self.marker(x + 26.0, y, index);
            self.text(x + 38.0, y + 4.0, "start", &format::shortened(arm.name, NAME_CHARS - 2));
        }
    }

    fn line(&mut self, path: &str, colour: &str, width: f64, dashes: &str) {
        let _ = writeln!(
            self.shapes,
            r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"/>"#
        );
    }

    /// The shapes come again hollow.
    fn marker(&mut self, x: f64, y: f64, index: usize) {
        let shape = MARKERS[index % MARKERS.len()];
        let colour = colour(index);
        let fill = if (index / MARKERS.len()).is_multiple_of(2) { colour } else { "#fff" };
        let _ = writeln!(self.shapes, r#"<path d="M{x:.1} {y:.1}{shape}" fill="{fill}" stroke="{colour}"/>"#);
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        // XML has no way to write these two.
        let text = format::printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
        let Ok(text) = escape(&text, Html);
        let _ = writeln!(self.shapes, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#);
    }
}

fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

fn plot_height(arms: &[NamedArm]) -> f64 {
    PLOT_HEIGHT.max(ROW * arms.len() as f64)
}

fn reward_scale(scores: &[Score]) -> Scale {
    Scale::over(scores.iter().flat_map(|score| score.interval.unwrap_or([score.mean; 2]))).rounded()
}
