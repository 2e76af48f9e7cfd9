//! Any bytes must parse without a panic, and to the same commands however they are split.

#![no_main]

#[path = "../../src/resp/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the reading half is fuzzed")]
mod resp;

/// The commands up to the first error, and that error.
fn parse(bytes: &[u8], piece: usize) -> (Vec<Vec<Vec<u8>>>, Option<String>) {
    let (mut parser, mut input, mut commands) = (resp::Parser::default(), Vec::new(), Vec::new());
    for piece in bytes.chunks(piece) {
        input.extend(piece);
        loop {
            match parser.parse(&mut input) {
                Ok(true) => {}
                Ok(false) => break,
                Err(cause) => return (commands, Some(cause.to_string())),
            }
            let mut taken = 0;
            for (args, end) in parser.batch(&input) {
                commands.push(args.from(0).map(<[u8]>::to_vec).collect());
                taken = end;
            }
            input.drain(..taken);
        }
    }
    (commands, None)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&piece, bytes)) = data.split_first() else { return };
    let whole = parse(bytes, usize::MAX);
    assert_eq!(parse(bytes, usize::from(piece) + 1), whole);
    for number in whole.0.iter().flatten().filter_map(|word| resp::parse_double(word)) {
        assert_eq!(resp::parse_double(resp::DoubleText::new(number).as_ref()), Some(number));
    }
});
