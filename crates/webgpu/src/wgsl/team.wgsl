// Combines a value from each of TEAM neighbouring seats, and gives all of them the result. It uses no subgroup
// function, since WGSL does not say which threads share a subgroup.
const LEADERS = select(1u, 8u, TEAM > 16u);

var<workgroup> shares: array<Share, THREADS>;
var<workgroup> subtotals: array<Share, THREADS / TEAM * LEADERS>;

fn across(share: Share, seat: u32) -> Share {
  if TEAM == 1u {
    return share;
  }
  shares[seat] = share;
  workgroupBarrier();
  let first = seat / TEAM * LEADERS;
  if seat % TEAM < LEADERS {
    var subtotal = share;
    for (var other = 1u; other < TEAM / LEADERS; other++) {
      subtotal = combine(subtotal, shares[seat + other * LEADERS]);
    }
    subtotals[first + seat % TEAM] = subtotal;
  }
  workgroupBarrier();
  var total = subtotals[first];
  for (var other = 1u; other < LEADERS; other++) {
    total = combine(total, subtotals[first + other]);
  }
  return total;
}
