//! Making a configuration from a list of settings, with one mistake in about half of them.

use fastrand::Rng;
use serde_json::{Value, json};

use super::count;

/// A line of `NAME | GOOD VALUES | BAD VALUES`, each value in JSON. A name that starts with `--`
/// is a flag. With the name `*`, each value is a table of several settings.
pub struct Setting {
    pub name: String,
    pub good: Vec<Value>,
    pub bad: Vec<Value>,
}

pub fn settings(text: &str) -> Vec<Setting> {
    let lines = text
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with('#'));
    let parse = |line: &str| {
        let mut columns = line.split('|');
        let name = columns.next().unwrap().trim().to_owned();
        let [good, bad] = [(); 2].map(|()| {
            let values = serde_json::Deserializer::from_str(columns.next().unwrap_or_default());
            values.into_iter().map(|it| it.expect(line)).collect()
        });
        Setting { name, good, bad }
    };
    lines.map(parse).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub config: Value,
    pub flags: Vec<String>,
    /// A key was misspelt on purpose.
    pub has_stray_key: bool,
}

impl Recipe {
    pub fn empty() -> Self {
        Self {
            config: json!({}),
            ..Self::default()
        }
    }

    pub fn new(all: &[Setting], rng: &mut Rng) -> Self {
        let mut recipe = Self::empty();
        for _ in 0..rng.usize(1..=4) {
            let setting = pick(rng, all, |it| !it.good.is_empty());
            recipe.set(&setting.name, rng.choice(&setting.good).unwrap());
        }
        recipe
    }

    /// Under `--full`, one for each bad value alone, since chance leaves many of them out.
    pub fn of_each_bad(all: &[Setting]) -> Vec<Self> {
        let values = all
            .iter()
            .flat_map(|it| it.bad.iter().map(|bad| (&it.name, bad)));
        let recipes = values.map(|(name, value)| {
            let mut recipe = Self::empty();
            recipe.set(name, value);
            recipe
        });
        recipes.take(count(0, u64::MAX) as usize).collect()
    }

    pub fn spoil(&mut self, all: &[Setting], rng: &mut Rng) {
        let is_field = |it: &Setting| !it.name.starts_with(['-', '*']) && !it.good.is_empty();
        match rng.u8(..10) {
            0 => {
                let setting = pick(rng, all, is_field);
                self.set(&misspelt(&setting.name, rng), &setting.good[0]);
                self.has_stray_key = true;
            }
            1..=3 => {
                let setting = pick(rng, all, is_field);
                let others = [
                    json!(7),
                    json!("seven"),
                    json!("7"),
                    json!(true),
                    json!("true"),
                    json!(0.5),
                    json!([7]),
                    json!({ "a": [] }),
                ];
                let kind = |it: &Value| std::mem::discriminant(it);
                let other = pick(rng, &others, |it| kind(it) != kind(&setting.good[0]));
                self.set(&setting.name, other);
            }
            _ => {
                let setting = pick(rng, all, |it| !it.bad.is_empty());
                self.set(&setting.name, rng.choice(&setting.bad).unwrap());
            }
        }
    }

    pub fn set(&mut self, name: &str, value: &Value) {
        match (name, value) {
            ("*", Value::Object(settings)) => settings.iter().for_each(|it| self.set(it.0, it.1)),
            (_, Value::Null) if name.starts_with('-') => self.flags.push(name.to_owned()),
            (_, Value::String(text)) if name.starts_with('-') => {
                self.flags.push(format!("{name}={text}"))
            }
            _ if name.starts_with('-') => self.flags.push(format!("{name}={value}")),
            _ => {
                let steps = name.rsplit('/');
                merge(
                    &mut self.config,
                    &steps.fold(value.clone(), |it, key| json!({ key: it })),
                );
            }
        }
    }
}

pub fn pick<'a, T>(rng: &mut Rng, all: &'a [T], is_fit: impl Fn(&T) -> bool) -> &'a T {
    rng.choice(Vec::from_iter(all.iter().filter(|it| is_fit(it))))
        .unwrap()
}

/// Without one of its last letters.
pub fn misspelt(word: &str, rng: &mut Rng) -> String {
    let mut word = word.to_owned();
    word.remove(word.len() - rng.usize(1..=3));
    word
}

pub fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            (patch.iter()).for_each(|(key, it)| merge(base.entry(key).or_insert(Value::Null), it));
        }
        (base, _) => *base = patch.clone(),
    }
}
