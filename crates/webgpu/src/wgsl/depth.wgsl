// Whether a step lies within the summed axis. Only a RAGGED kernel reads past its end.
fn is_summed(step: u32) -> bool {
  #if RAGGED
  return step < u.depth;
  #else
  return true;
  #end
}
