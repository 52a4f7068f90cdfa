// Workgroups are numbered over two dimensions, since one holds only 65,535. A long job is several dispatches.
@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) id: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) local: u32,
) {
  $bindings
  let group = u.first_group + id.x + id.y * grid.x;
  if group < u.end_group {
    work(group, local);
  }
}
