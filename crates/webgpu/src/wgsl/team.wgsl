// Combines a value from each of TEAM neighbouring seats, and gives all of them the result.
var<workgroup> shares: array<Share, THREADS>;

#if SUBGROUPS
var<private> subgroup_width: u32;

fn across(share: Share, seat: u32) -> Share {
  var value = share;
  for (var step = 1u; step < min(TEAM, subgroup_width); step *= 2u) {
    value = combine(value, subgroupShuffleXor(value, step));
  }
  shares[seat] = value;
  workgroupBarrier();
  let first = seat / TEAM * TEAM;
  value = shares[first];
  for (var other = subgroup_width; other < TEAM; other += subgroup_width) {
    value = combine(value, shares[first + other]);
  }
  workgroupBarrier();
  return value;
}
#else
fn across(share: Share, seat: u32) -> Share {
  if TEAM == 1u {
    return share;
  }
  shares[seat] = share;
  for (var step = TEAM / 2u; step > 0u; step /= 2u) {
    workgroupBarrier();
    if seat % TEAM < step {
      shares[seat] = combine(shares[seat], shares[seat + step]);
    }
  }
  workgroupBarrier();
  let value = shares[seat / TEAM * TEAM];
  workgroupBarrier();
  return value;
}
#end
