//! Huffman decoding of a block, where most of the time goes.
//!
//! Each table look-up has to wait for the one before it, so a look-up takes as many symbols as its bits hold: two when
//! coefficients are wanted, and any number when the block is only passed over.

use super::kernels::Block;

const DC_BITS: u32 = 9;
const PAIR_BITS: u32 = 10;
const SKIP_BITS: u32 = 12;
/// The most bits that a look-up takes, so that three fit between refills and leave the index of a fourth.
const MAX_BITS: u32 = 17;

/// Steps along the zigzag that leave any block: to 128 and on at its end, and to 192 and on where a table has no
/// answer and takes no bits.
const END: u8 = 128;
const UNKNOWN: u8 = 192;

/// Reads data without stuffed bytes, from the high bit. Past the end it reads zeros, and `position` tells.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    data: &'a [u8],
    /// The first byte that is not counted in `buffer`.
    next: usize,
    buffer: u64,
    count: u32,
    pub(super) has_bad_code: bool,
}

impl<'a> Bits<'a> {
    pub(super) fn new(data: &'a [u8], start: usize) -> Self {
        let mut bits = Self { data, next: start, buffer: 0, count: 0, has_bad_code: false };
        bits.refill();
        bits
    }

    /// The bytes that have been taken, in whole or in part.
    pub(super) fn position(&self) -> usize {
        self.next - self.count as usize / 8
    }

    /// Fills all 64 bits of the buffer, and counts 56 or more. The data has to end in 8 bytes of padding.
    #[inline(always)]
    fn refill(&mut self) {
        let word = if let Some(&word) = self.data.get(self.next..).and_then(<[u8]>::first_chunk) {
            u64::from_be_bytes(word)
        } else {
            std::hint::cold_path();
            0
        };
        self.buffer |= word >> self.count;
        self.next += (self.count ^ 63) as usize / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn peek(&self, bits: u32) -> usize {
        (self.buffer >> (64 - bits)) as usize
    }

    /// Peeks first, so that the look-up does not wait for the refill.
    #[inline(always)]
    fn peek_and_refill(&mut self, bits: u32) -> usize {
        let index = self.peek(bits);
        self.refill();
        index
    }

    #[inline(always)]
    fn consume(&mut self, bits: u32) {
        self.buffer <<= bits;
        self.count -= bits;
    }

    #[inline(always)]
    fn take_value(&mut self, size: u32) -> i16 {
        let value = extend((self.buffer >> 1 >> (63 - size)) as u32, size);
        self.consume(size);
        value
    }

    /// Takes a symbol whose code has `shortest` bits or more, without a table.
    #[inline(always)]
    fn take_symbol(&mut self, codes: &Codes, shortest: u32) -> u8 {
        let (len, symbol) = codes.find(self.peek(16) as u32, shortest).unwrap_or_else(|| {
            self.has_bad_code = true;
            (0, 0)
        });
        self.consume(len);
        symbol
    }
}

/// The value that `size` bits stand for: those that start with a zero are negative.
#[inline(always)]
fn extend(bits: u32, size: u32) -> i16 {
    let all = (1 << size) - 1;
    (if bits > all / 2 { bits } else { bits.wrapping_sub(all) }) as i16
}

/// A canonical code, searched by length.
struct Codes {
    /// For each length, the end of its codes, as the high bits of 16.
    ends: [u32; 17],
    /// For each length, what to add to a code to get its place in `symbols`.
    offsets: [u32; 17],
    symbols: [u8; 256],
}

impl Codes {
    fn new(definition: &[u8]) -> Option<Self> {
        let (counts, symbols) = definition.split_at_checked(16)?;
        let mut codes = Self { ends: [0; 17], offsets: [0; 17], symbols: [0; 256] };
        codes.symbols.get_mut(..symbols.len())?.copy_from_slice(symbols);
        let (mut code, mut place) = (0, 0_u32);
        for (len, &count) in (1..).zip(counts) {
            codes.offsets[len] = place.wrapping_sub(code);
            (code, place) = (code + u32::from(count), place + u32::from(count));
            codes.ends[len] = code << (16 - len);
            code *= 2;
        }
        (codes.ends[16] <= 1 << 16).then_some(codes)
    }

    /// The length and the symbol of the code that the 16 bits of `ahead` start with.
    #[inline(always)]
    fn find(&self, ahead: u32, shortest: u32) -> Option<(u32, u8)> {
        let len = (shortest as usize..17).find(|&len| ahead < self.ends[len])?;
        Some((len as u32, self.symbols[(ahead >> (16 - len)).wrapping_add(self.offsets[len]) as usize % 256]))
    }

    /// The codes of up to `longest` bits, shortest first, each with its length and its symbol.
    fn up_to(&self, longest: u32) -> impl Iterator<Item = (usize, u32, u8)> {
        (1..=longest).flat_map(move |len| {
            let [start, end] = [len - 1, len].map(|at| self.ends[at as usize] >> (16 - len));
            let symbol = move |code: u32| self.symbols[code.wrapping_add(self.offsets[len as usize]) as usize % 256];
            (start..end).map(move |code| (code as usize, len, symbol(code)))
        })
    }
}

/// The entries of a table, whose length is a power of two, with an index that starts with the `len` bits of `prefix`.
fn starting_with<T>(table: &mut [T], prefix: usize, len: u32) -> &mut [T] {
    let count = table.len() >> len;
    &mut table[prefix * count..][..count]
}

pub(super) struct DcTable {
    codes: Codes,
    /// The bits of a code with its value, and of the value alone.
    sizes: [(u8, u8); 1 << DC_BITS],
}

impl DcTable {
    pub(super) fn new(definition: &[u8]) -> Option<Self> {
        let codes = Codes::new(definition).filter(|codes| codes.symbols.iter().all(|&size| size < 16))?;
        let mut sizes = [(0, 0); _];
        for (code, len, size) in codes.up_to(DC_BITS) {
            starting_with(&mut sizes, code, len).fill((len as u8 + size, size));
        }
        Some(Self { codes, sizes })
    }

    /// The difference from the DC coefficient of the block before.
    #[inline(always)]
    pub(super) fn difference(&self, bits: &mut Bits) -> i16 {
        let (total, size) = self.sizes[bits.peek_and_refill(DC_BITS)];
        if total == 0 {
            std::hint::cold_path();
            let size = bits.take_symbol(&self.codes, DC_BITS + 1);
            return bits.take_value(u32::from(size & 15));
        }
        let value = bits.peek(total.into()) as u32 & ((1 << size) - 1);
        bits.consume(total.into());
        extend(value, size.into())
    }
}

/// One or two symbols with their values. With one, the first is the last.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Pair {
    bits: u8,
    step: u8,
    first_bits: u8,
    first_step: u8,
    first_value: i16,
    /// The last value, less all the `bits` read as a number. So the value may reach beyond the table's index.
    last_offset: i16,
}

/// As many symbols as the index holds the codes of.
#[derive(Clone, Copy)]
#[repr(C, align(2))]
struct Skip {
    bits: u8,
    step: u8,
}

pub(super) struct AcTable {
    codes: Codes,
    pairs: [Pair; 1 << PAIR_BITS],
    skips: [Skip; 1 << SKIP_BITS],
}

/// How far a symbol moves along the zigzag, and the bits of its value.
#[inline(always)]
fn step_and_size(symbol: u8) -> (u8, u32) {
    match (symbol >> 4, symbol & 15) {
        (..15, 0) => (END, 0),
        (zeros, size) => (zeros + 1, size.into()),
    }
}

/// A code followed by the first bit of its value, the sign. After those, the value is the bits plus a constant.
struct Signed {
    prefix: usize,
    len: u32,
    alone: Pair,
}

fn fill_pairs(codes: &Codes, pairs: &mut [Pair]) {
    let mut all = Vec::with_capacity(256);
    for (code, len, symbol) in codes.up_to(PAIR_BITS) {
        let (step, size) = step_and_size(symbol);
        let (bits, sign_bits) = (len + size, size.min(1));
        for sign in (0..1 << sign_bits).filter(|_| len + sign_bits <= PAIR_BITS && bits <= MAX_BITS) {
            let last_offset = if sign == 0 { extend(0, size) } else { 0 }.wrapping_sub((code << size) as i16);
            let bits = bits as u8;
            let alone = Pair { bits, step, first_bits: bits, first_step: step, first_value: 0, last_offset };
            all.push(Signed { prefix: code << sign_bits | sign, len: len + sign_bits, alone });
        }
    }
    all.sort_by_key(|signed| signed.len);
    for &Signed { prefix, len, alone: first } in &all {
        starting_with(pairs, prefix, len).fill(first);
        let used = u32::from(first.bits);
        if used >= PAIR_BITS || first.step == END {
            continue;
        }
        for leading in prefix << (used - len)..(prefix + 1) << (used - len) {
            let entries = starting_with(pairs, leading, used);
            let seconds = all.iter().take_while(|second| used + second.len <= PAIR_BITS);
            for second in seconds.filter(|second| used + u32::from(second.alone.bits) <= MAX_BITS) {
                starting_with(entries, second.prefix, second.len).fill(Pair {
                    bits: first.bits + second.alone.bits,
                    step: first.step + second.alone.step,
                    first_value: first.last_offset.wrapping_add(leading as i16),
                    last_offset: second.alone.last_offset.wrapping_sub((leading << second.alone.bits) as i16),
                    ..first
                });
            }
        }
    }
}

/// Builds the table for each width of index from the narrower ones: a symbol, then the entry for the bits it leaves.
fn fill_skips(codes: &Codes, skips: &mut [Skip]) {
    // The table for `width` bits lies at `1 << width`.
    let mut tables = vec![Skip { bits: 0, step: 0 }; 2 << SKIP_BITS];
    for width in 1..=SKIP_BITS {
        let (narrower, table) = tables[..2 << width].split_at_mut(1 << width);
        for (code, len, symbol) in codes.up_to(width) {
            let (step, size) = step_and_size(symbol);
            let first = Skip { bits: (len + size) as u8, step };
            let entries = starting_with(table, code, len);
            if len + size < width && step != END {
                let rests = &narrower[entries.len() >> size..][..entries.len() >> size];
                for (entry, rest) in entries.iter_mut().zip(rests) {
                    let fits = u32::from(first.bits + rest.bits) <= MAX_BITS && step + rest.step % END < 64;
                    *entry = if fits { Skip { bits: first.bits + rest.bits, step: step + rest.step } } else { first };
                }
                // The bits of the value make no difference.
                (0..size).map(|doubling| rests.len() << doubling).for_each(|done| entries.copy_within(..done, done));
            } else if len + size <= MAX_BITS {
                entries.fill(first);
            }
        }
    }
    for (skip, &found) in skips.iter_mut().zip(&tables[1 << SKIP_BITS..]) {
        *skip = Skip { step: if found.bits == 0 { UNKNOWN } else { found.step }, ..found };
    }
}

impl AcTable {
    pub(super) fn new(definition: &[u8]) -> Option<Self> {
        let unknown =
            Pair { bits: 0, step: UNKNOWN, first_bits: 0, first_step: UNKNOWN, first_value: 0, last_offset: 0 };
        let mut table =
            Self { codes: Codes::new(definition)?, pairs: [unknown; _], skips: [Skip { bits: 0, step: 0 }; _] };
        fill_pairs(&table.codes, &mut table.pairs);
        fill_skips(&table.codes, &mut table.skips);
        Some(table)
    }

    /// Reads the AC coefficients into `block`, which is zero.
    #[inline(always)]
    pub(super) fn read(&self, bits: &mut Bits, block: &mut Block) {
        let mut position = 0;
        loop {
            for turn in 0..3 {
                let index = if turn == 0 { bits.peek_and_refill(PAIR_BITS) } else { bits.peek(PAIR_BITS) };
                // All loads come before the stores, which they would wait for where store bypass is disabled.
                let pair = self.pairs[index];
                let (first, last) = (position + usize::from(pair.first_step), position + usize::from(pair.step));
                let taken = bits.buffer.wrapping_shr(u32::from(pair.bits).wrapping_neg());
                block.0[first] = pair.first_value;
                block.0[last] = (taken as i16).wrapping_add(pair.last_offset);
                if last < 63 {
                    bits.consume(pair.bits.into());
                    position = last;
                    continue;
                }
                if last < usize::from(UNKNOWN) {
                    // A full block has no end symbol, so what looked like a second symbol is the next block's.
                    bits.consume(if first >= 63 { pair.first_bits } else { pair.bits }.into());
                    return;
                }
                std::hint::cold_path();
                let (step, value) = self.read_one(bits);
                position += step;
                block.0[position] = value;
                if position >= 63 {
                    return;
                }
                break;
            }
        }
    }

    /// Passes over the AC coefficients of a block.
    #[inline(always)]
    pub(super) fn skip(&self, bits: &mut Bits) {
        let mut position = 0;
        loop {
            for turn in 0..3 {
                let skip = self.skips[if turn == 0 { bits.peek_and_refill(SKIP_BITS) } else { bits.peek(SKIP_BITS) }];
                let last = position + usize::from(skip.step);
                if last < 63 {
                    bits.consume(skip.bits.into());
                    position = last;
                    continue;
                }
                if last == 63 || (usize::from(END)..usize::from(END) + 63).contains(&last) {
                    return bits.consume(skip.bits.into());
                }
                // A long code, or symbols past the end of a full block.
                let pair = &self.pairs[bits.peek(PAIR_BITS)];
                if pair.bits == 0 {
                    std::hint::cold_path();
                    position += self.read_one(bits).0;
                } else {
                    bits.consume(pair.first_bits.into());
                    position += usize::from(pair.first_step);
                }
                if position >= 63 {
                    return;
                }
                break;
            }
        }
    }

    #[inline(always)]
    fn read_one(&self, bits: &mut Bits) -> (usize, i16) {
        bits.refill();
        let (step, size) = step_and_size(bits.take_symbol(&self.codes, 1));
        (step.into(), bits.take_value(size))
    }
}
