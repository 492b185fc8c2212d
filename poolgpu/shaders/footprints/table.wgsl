// The table of a footprint's runs. Each level is a row of it, and holds all the planes.
fn entry(level: i32, at: i32) -> State {
    return from_carry(table_at(level, at));
}

fn store_entry(level: i32, at: i32, state: State) {
    table_store(level, at, {{ extras[0].word(["to_carry(state)"]) }});
}
