//! The few statistics that findings rest on.

/// Of an even number of values, the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<i64> = values.into_iter().collect();
    let count = values.len();
    let (lower, &mut middle, _) = (count > 0).then(|| values.select_nth_unstable(count / 2))?;
    Some(
        lower
            .iter()
            .max()
            .filter(|_| count.is_multiple_of(2))
            .map_or(middle, |&below| below.midpoint(middle)),
    )
}

/// Adds each of `more` to the sum in its place.
pub fn add_each(sums: &mut [i64], more: &[i64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// Zero for no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (count, sum) = values.into_iter().fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    sum / f64::max(count, 1.0)
}

/// Student's t: how many standard errors the mean lies above zero.
pub fn t_score(values: &[f64]) -> f64 {
    let (count, mean) = (values.len() as f64, mean(values.iter().copied()));
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    mean / (variance / count).sqrt().max(f64::MIN_POSITIVE)
}

/// Fisher's F for the rows of a table: how much more they differ than its scatter would make them,
/// once what each column has in common is taken out.
pub fn f_score(rows: &[Vec<f64>]) -> f64 {
    let width = rows.first().map_or(0, Vec::len);
    let row_means: Vec<f64> = rows.iter().map(|row| mean(row.iter().copied())).collect();
    let column_means: Vec<f64> = (0..width).map(|column| mean(rows.iter().map(|row| row[column]))).collect();
    let overall = mean(row_means.iter().copied());
    let between = width as f64 * row_means.iter().map(|it| (it - overall).powi(2)).sum::<f64>();
    let residuals = rows.iter().zip(&row_means).flat_map(|(row, own)| {
        row.iter().zip(&column_means).map(move |(value, column)| (value - own - column + overall).powi(2))
    });
    between * (width as f64 - 1.0) / residuals.sum::<f64>().max(f64::MIN_POSITIVE)
}

/// Splits `total` in proportion to weights that add up to `whole`, so that nothing is lost to rounding.
pub struct Shares {
    total: i64,
    whole: i64,
    /// The weights so far, and their shares.
    taken: (i64, i64),
}

impl Shares {
    pub fn new(total: i64, whole: i64) -> Shares {
        Shares { total, whole: whole.max(1), taken: (0, 0) }
    }

    #[inline]
    pub fn take(&mut self, weight: i64) -> i64 {
        let (weights, before) = (self.taken.0 + weight, self.taken.1);
        self.taken = (weights, scaled(self.total, weights, self.whole));
        self.taken.1 - before
    }
}

/// `value × times / over`, whatever the size of the product.
#[inline]
pub fn scaled(value: i64, times: i64, over: i64) -> i64 {
    match value.checked_mul(times) {
        Some(product) => product / over,
        None => (i128::from(value) * i128::from(times) / i128::from(over)) as i64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agrees_with_a_worked_example() {
        assert_eq!([median([5, 1, 3]), median([7, 1, 3, 9]), median([])], [Some(3), Some(5), None]);
        // Mean 4, variance 4, three values.
        assert!((t_score(&[2.0, 4.0, 6.0]) - 12f64.sqrt()).abs() < 1e-12);
        // With two rows, F is the square of the paired t.
        assert!((f_score(&[vec![3.0, 9.0, 8.0], vec![1.0, 5.0, 2.0]]) - 12.0).abs() < 1e-9);
        let mut shares = Shares::new(10, 3);
        assert_eq!([1, 1, 1].map(|weight| shares.take(weight)), [3, 3, 4]);
        assert_eq!(scaled(3 << 60, 1 << 40, 3 << 41), 1 << 59);
    }
}
