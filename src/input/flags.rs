//! Kubelet flags as users write them on a command line.

/// Whether `word` is the value of the word before it, as in `--name value`.
pub fn is_value_of(previous: &str, word: &str) -> bool {
    let is_flag = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    is_flag(previous) && !previous.contains('=') && !is_flag(word)
}
