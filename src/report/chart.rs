//! The geometry of charts. Shapes are drawn in a box of 1000 by 100, which the page stretches; labels are HTML.

use std::fmt::Write;

#[derive(Clone, Copy)]
pub struct Scale {
    low: f64,
    high: f64,
}

pub struct Tick {
    pub value: f64,
    pub percent: String,
    pub label: String,
}

impl Scale {
    /// The smallest that holds all values and zero.
    pub fn over(values: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = values.into_iter().fold((0.0, 0.0), |(low, high), it| (it.min(low), it.max(high)));
        Self { low, high: if high > low { high } else { 1.0 } }
    }

    /// From 0 to 1, and further where a task's rewards are.
    pub fn of_rewards(values: impl IntoIterator<Item = f64>) -> Self {
        Self::over(values.into_iter().chain([1.0]))
    }

    /// Widened to the next ticks.
    pub fn rounded(self) -> Self {
        let step = self.decimal_step();
        Self { low: (self.low / step).floor() * step, high: (self.high / step).ceil() * step }
    }

    pub fn fraction(self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    pub fn percent(self, value: f64) -> String {
        format!("{:.1}%", self.fraction(value) * 100.0)
    }

    /// The style of a box that reaches from one value to the other.
    pub fn between(self, a: f64, b: f64) -> String {
        format!("left:{};width:{:.1}%", self.percent(a.min(b)), (self.fraction(a) - self.fraction(b)).abs() * 100.0)
    }

    pub fn ticks(self) -> Vec<Tick> {
        let step = self.decimal_step();
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        self.every(step, |value| format!("{value:.decimals$}"))
    }

    /// For a scale of seconds.
    pub fn time_ticks(self) -> Vec<Tick> {
        let (unit, name) = match self.high {
            ..300.0 => (1.0, "s"),
            ..18_000.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        let least = self.high / unit / 6.5;
        let step = [1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0].into_iter().find(|step| *step >= least);
        self.every(step.unwrap_or(least.ceil()) * unit, |value| format!("{} {name}", value / unit))
    }

    fn decimal_step(self) -> f64 {
        let least = (self.high - self.low) / 6.5;
        let power = 10f64.powf(least.log10().floor());
        [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= least).unwrap_or(10.0 * power)
    }

    fn every(self, step: f64, label: impl Fn(f64) -> String) -> Vec<Tick> {
        let first = (self.low / step - 1e-6).ceil() as i32;
        let last = (self.high / step + 1e-6).floor() as i32;
        let values = (first..=last).take(20).map(|index| f64::from(index) * step);
        values.map(|value| Tick { value, percent: self.percent(value), label: label(value) }).collect()
    }
}

/// Rewards against seconds.
#[derive(Clone, Copy)]
pub struct Plane {
    pub x: Scale,
    pub y: Scale,
}

impl Plane {
    /// A path that holds each value until the next.
    pub fn steps(self, points: &[(f64, f64)]) -> String {
        let mut path = String::new();
        let mut level = None;
        for (index, (x, y)) in points.iter().map(|&(x, y)| self.place(x, y)).enumerate() {
            if index == 0 {
                let _ = write!(path, "M{x} {y}");
            } else if level != Some(y) || index == points.len() - 1 {
                let _ = write!(path, "H{x}V{y}");
            }
            level = Some(y);
        }
        path
    }

    /// The `points` of a polygon.
    pub fn polygon(self, corners: &[(f64, f64)]) -> String {
        corners.iter().map(|&(x, y)| self.place(x, y)).map(|(x, y)| format!("{x},{y} ")).collect()
    }

    /// Lines of no length, whose round ends stay round when the box is stretched.
    pub fn dots(self, points: &[(f64, f64)]) -> String {
        points.iter().map(|&(x, y)| self.place(x, y)).map(|(x, y)| format!("M{x} {y}h0")).collect()
    }

    fn place(self, x: f64, y: f64) -> (f64, f64) {
        ((self.x.fraction(x) * 1000.0).round(), (1000.0 - self.y.fraction(y) * 1000.0).round() / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_numbers() {
        let labels = |ticks: Vec<Tick>| Vec::from_iter(ticks.into_iter().map(|tick| tick.label)).join("|");
        assert_eq!(labels(Scale::of_rewards([]).ticks()), "0.0|0.2|0.4|0.6|0.8|1.0");
        assert_eq!(labels(Scale::over([-0.03, 0.134]).rounded().ticks()), "-0.05|0.00|0.05|0.10|0.15");
        assert_eq!(labels(Scale::over([2000.0]).time_ticks()), "0 min|10 min|20 min|30 min");
        assert_eq!(labels(Scale::over([]).time_ticks()), "0 s|1 s");
    }
}
