//! A formula for max-pods, in the Common Expression Language.

use cel::parser::PrattParser;
use cel::{Context, IdedExpr, Value};

use crate::spec::ValueProblem;
use crate::spec::text::checked_text;

const VARIABLES: [&str; 3] = ["default_enis", "ips_per_eni", "max_pods"];
/// Nested comprehensions take time that is exponential in the length.
const LONGEST: usize = 512;
const MOST_COMPREHENSIONS: usize = 2;
/// Evaluation may recurse once for each.
const MOST_OPERATORS: usize = 64;

checked_text!(
    /// CEL over the integers default_enis, ips_per_eni and max_pods.
    Expression,
    |text| compile(text).map(drop)
);

fn compile(text: &str) -> Result<IdedExpr, ValueProblem> {
    let fix = || format!("write a short CEL formula over {}", VARIABLES.join(", "));
    let comprehensions = ["all", "exists", "map", "filter"].map(|name| text.matches(name).count());
    let operators =
        text.matches(|c| "+-*/%<>=!?&|.[({".contains(c)).count() + text.matches("in").count();
    if text.len() > LONGEST
        || operators > MOST_OPERATORS
        || comprehensions.iter().sum::<usize>() > MOST_COMPREHENSIONS
    {
        return Err(ValueProblem::new("this expression is too large", fix()));
    }
    // The crate's other parser would add a tenth to the size of the binary.
    PrattParser::new().parse(text).map_err(|problems| {
        let column = problems.errors.first().map_or(0, |problem| problem.pos.1);
        ValueProblem::new(format!("this is not CEL, at column {column}"), fix())
    })
}

impl Expression {
    /// The number of pods, or why the expression gives none.
    pub fn evaluate(&self, enis: u32, addresses: u32, max_pods: u32) -> Result<u32, String> {
        let expression = compile(self.as_str()).map_err(|problem| problem.message)?;
        let mut context = Context::default();
        for (name, value) in VARIABLES.into_iter().zip([enis, addresses, max_pods]) {
            context.add_variable_from_value(name, i64::from(value));
        }
        let pods = match context
            .resolve(&expression)
            .map_err(|why| why.to_string())?
        {
            Value::Int(number) => Some(number),
            Value::UInt(number) => number.try_into().ok(),
            Value::Float(number) => Some(number as i64),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        match pods.map(i32::try_from) {
            Some(Ok(pods @ 1..)) => Ok(pods.unsigned_abs()),
            _ => Err("its result is not a number of pods".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Expression;

    fn on_m5_large(text: &str) -> Option<u32> {
        text.parse::<Expression>().ok()?.evaluate(3, 10, 29).ok()
    }

    #[test]
    fn a_result_counts_only_if_it_is_a_number_of_pods() {
        for (text, pods) in [
            ("((default_enis -1) * (ips_per_eni - 1)) + 2", Some(20)),
            ("max_pods < 20 ? max_pods : 20", Some(20)),
            ("double(max_pods) * 0.5", Some(14)),
            ("[8, 16, 32].filter(n, n < max_pods)[1]", Some(16)),
            ("'12'", Some(12)),
            ("max_pods - 29", None),
            ("max_pods / 0", None),
            ("9223372036854775807 + max_pods", None),
            ("2147483648", None),
            ("max_pods > 1", None),
            ("pods", None),
            ("max_pods +", None),
        ] {
            assert_eq!(on_m5_large(text), pods, "{text}");
        }
    }

    #[test]
    fn no_expression_panics() {
        let words: Vec<&str> = "max_pods 0 1 -1 2u 1.5 1e999 -9223372036854775808 ( ) [ ] { } , . \
            ? : + - * / % ! < == && || in 'é' \" \\ b'\\xff' '\\u00' null true size int uint \
            string .map(x, .all(x, x has( 0x"
            .split(' ')
            .collect();
        let mut random = fastrand::Rng::with_seed(1);
        let gave_pods = (0..20_000).filter(|_| {
            let length = random.usize(1..7);
            let text = (0..length).map(|_| words[random.usize(..words.len())]);
            on_m5_large(&String::from_iter(text)).is_some()
        });
        assert!(gave_pods.count() > 100);
    }

    #[test]
    fn no_expression_overflows_a_main_threads_stack() {
        let nest = || {
            for (open, close) in [("(", ")"), ("int(", ")"), ("-", ""), ("[", "]"), ("1+", "")] {
                for depth in 0..=250 {
                    on_m5_large(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
                }
            }
        };
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        thread.spawn(nest).unwrap().join().unwrap();
        assert_eq!(on_m5_large(&format!("{}1", "1+".repeat(20))), Some(21));
    }
}
