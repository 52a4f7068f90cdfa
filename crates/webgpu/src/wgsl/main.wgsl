// Workgroups are numbered over two dimensions, since one holds only 65,535.
@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) id: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) local: u32,
  #if SUBGROUPS
  @builtin(subgroup_size) size: u32,
  #end
) {
  $bindings
  #if SUBGROUPS
  subgroup_width = size;
  #end
  let group = id.x + id.y * grid.x;
  if group < u.groups {
    work(group, local);
  }
}
