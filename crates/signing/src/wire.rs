//! SSH's strings: a length in four bytes, then as many bytes.

pub fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.iter().copied())).collect()
}

/// Takes that many from the front.
pub fn take<'a, const COUNT: usize>(input: &mut &'a [u8]) -> Option<[&'a [u8]; COUNT]> {
    let mut parts = [&[][..]; COUNT];
    for part in &mut parts {
        let (length, rest) = input.split_first_chunk()?;
        (*part, *input) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    }
    Some(parts)
}
