//! Keeps ptxas from making a loop endless whose 64-bit counter ends near the limit of its type.
//!
//! If the start, step and bound are all constants, ptxas turns `counter < bound` into `counter + step < bound + step`,
//! even where the sum wraps on the last trip. Toolkits 12.9 to 13.5 all do so. It leaves alone a test of the counter's
//! inverse, so that is what such a loop gets.

use hashbrown::HashMap;

/// The PTX with those tests replaced, if it has any.
pub fn guard(ptx: &str) -> Option<String> {
    let additions = ptx.lines().filter_map(|line| operands(line.strip_prefix("\tadd.s64")?));
    // A register may have several, and names start again in each function, so the largest of each sign counts.
    let mut steps: HashMap<&str, [i64; 2]> = HashMap::new();
    for (_, counter, step) in additions {
        let [down, up] = steps.entry(counter).or_default();
        (*down, *up) = (step.min(*down), step.max(*up));
    }
    let guarded = |line: &str| {
        let (test, rest) = line.strip_prefix("\tsetp.")?.split_once('.')?;
        let (_, reversed) =
            [("lt", "gt"), ("le", "ge"), ("gt", "lt"), ("ge", "le")].into_iter().find(|it| it.0 == test)?;
        let (ty, rest) = rest.split_once(' ')?;
        let (result, counter, bound) = operands(rest)?;
        let beyond = |step: &i64| match ty {
            "s64" => i64::try_from(i128::from(bound) + 2 * i128::from(*step)).is_err(),
            "u64" => u64::try_from(i128::from(bound as u64) + 2 * i128::from(*step)).is_err(),
            _ => false,
        };
        steps.get(counter)?.iter().any(beyond).then(|| {
            let test = format!("setp.{reversed}.{ty} {result}, inverse, {};", !bound);
            format!("\t{{ .reg .b64 inverse; not.b64 inverse, {counter}; {test} }}")
        })
    };
    let rewritten = || ptx.lines().map(|line| guarded(line).unwrap_or_else(|| line.to_owned()) + "\n").collect();
    ptx.lines().any(|line| guarded(line).is_some()).then(rewritten)
}

/// The result, the register and the number in the likes of `%rd2, %rd1, 8;`.
fn operands(text: &str) -> Option<(&str, &str, i64)> {
    let (result, rest) = text.trim().strip_suffix(';')?.split_once(", ")?;
    let (register, number) = rest.split_once(", ")?;
    Some((result, register, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::guard;

    #[test]
    fn only_a_counter_that_may_wrap_is_inverted() {
        let ptx = |bound: i64| format!("\tadd.s64 \t%rd2, %rd1, 10;\n\tsetp.lt.s64 \t%p1, %rd1, {bound};\n");
        assert_eq!(guard(&ptx(i64::MAX - 20)), None);
        let guarded = guard(&ptx(i64::MAX - 19)).unwrap_or_default();
        assert!(
            guarded.contains("not.b64 inverse, %rd1; setp.gt.s64 %p1, inverse, -9223372036854775789;"),
            "{guarded}"
        );
    }
}
