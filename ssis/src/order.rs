//! An order for things of which some must come before others.

/// The numbers below `count`, with the first of each link before its second, and as close to it as can be.
/// `None` if the links go round in a circle.
pub fn sorted(count: usize, links: &[(usize, usize)]) -> Option<Vec<usize>> {
    let (mut awaited, mut followers) = (vec![0_usize; count], vec![Vec::new(); count]);
    for &(first, second) in links {
        awaited[second] += 1;
        followers[first].push(second);
    }
    let (mut ready, mut order) = ((0..count).rev().filter(|&item| awaited[item] == 0).collect::<Vec<_>>(), Vec::new());
    while let Some(item) = ready.pop() {
        order.push(item);
        for &follower in followers[item].iter().rev() {
            awaited[follower] -= 1;
            ready.extend((awaited[follower] == 0).then_some(follower));
        }
    }
    (order.len() == count).then_some(order)
}
