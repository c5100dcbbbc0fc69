//! The command line of the examples.

/// Up to `N` numbers from the command line, each in its range. Those left out get their defaults.
pub fn numbers<const N: usize>(
    program: &str,
    wanted: [(&str, std::ops::RangeInclusive<usize>, usize); N],
) -> Result<[usize; N], String> {
    let usage = || {
        let each = wanted.iter().map(|(name, range, default)| {
            format!(" [{name}: {} to {}, default {default}]", range.start(), range.end())
        });
        format!("usage: {program}{}", each.collect::<String>())
    };
    let mut given = std::env::args().skip(1);
    let mut numbers = [0; N];
    for (number, (_, range, default)) in numbers.iter_mut().zip(&wanted) {
        let parsed = given.next().map_or(Some(*default), |text| text.parse().ok());
        *number = parsed.filter(|number| range.contains(number)).ok_or_else(usage)?;
    }
    if given.next().is_none() { Ok(numbers) } else { Err(usage()) }
}
