// Does nothing, so that a dispatch costs only its round trip.

@compute @workgroup_size(1)
fn main() {}
