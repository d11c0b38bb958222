//! A tokenizer, on the fastest engine that can do what is asked.

mod config;
mod engines;
mod hub;
mod layout;
mod settings;
mod shapes;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokenizers::{EncodeOptions, Token};

use self::engines::{Fast, refused};
pub(super) use self::settings::TEMPLATE;
use self::settings::{Home, IdSettings};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::memory;
use crate::cache::{Fingerprint, Fingerprinter};

const FILE: &str = "tokenizer.json";
pub(super) const REFERENCE: &str = "on tokenizers 0.23";
/// The most memory that each engine was measured to take for a byte of text. Both abort where they cannot have it.
const FAST_BYTES_PER_BYTE: u64 = 36;
const REFERENCE_BYTES_PER_BYTE: u64 = 400;

/// A Hugging Face tokenizer. The padding and the length stored in its file are ignored. Cheap to clone.
#[derive(Clone)]
pub struct Tokenizer {
    loaded: Arc<Loaded>,
    home: Home,
    id_settings: IdSettings,
    chat_settings: Arc<OnceLock<Value>>,
    /// How many special tokens go before and after a text.
    frame: (usize, usize),
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("fingerprint", &format_args!("{}", self.loaded.fingerprint))
            .finish_non_exhaustive()
    }
}

struct Loaded {
    json: String,
    fingerprint: Fingerprint,
    added_tokens: Vec<String>,
    fast: Option<Fast>,
    /// The reference engine, without and with the splitting of special tokens.
    reference: [OnceLock<tokenizers_classic::Tokenizer>; 2],
}

pub(super) fn failed(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("the tokenizer failed on this text: {reason}"))
}

fn refuse_dropout(file: &Value) -> Result<()> {
    match file["model"]["dropout"].as_f64().filter(|&dropout| dropout > 0.0) {
        Some(_) => {
            Err(Error::invalid("this tokenizer's dropout gives random ids that no seed can repeat; set it to null"))
        }
        None => Ok(()),
    }
}

impl Tokenizer {
    /// Loads a `tokenizer.json`, the one in a folder, or that of a model on the Hugging Face Hub.
    ///
    /// The added tokens and the options in a `tokenizer_config.json` beside it apply, as in transformers. Fails if there
    /// is no such file or model, if the file is not a tokenizer, or if it has an option that cannot be applied.
    pub fn load(path_or_name: impl AsRef<Path>) -> Result<Self> {
        let path = path_or_name.as_ref();
        let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let (json, home) = match path.to_str().filter(|name| !path.exists() && hub::is_name(name)) {
            Some(name) => hub::Model::open(name, FILE).map(|(json, model)| (json, Home::Hub(model)))?,
            None => (
                std::fs::read_to_string(&file).in_file(&file)?,
                Home::Folder(std::path::absolute(&file)?.with_file_name("")),
            ),
        };
        let configured = || {
            // A file of another name may lie beside the configuration of another tokenizer.
            let is_configured = matches!(home, Home::Hub(_)) || file.ends_with(FILE);
            let mut parsed = engines::parse(&json)?;
            let config = if is_configured { home.config()? } else { Default::default() };
            config::apply(&config, &mut parsed)?;
            refuse_dropout(&parsed)?;
            let loaded = Self::new(parsed.to_string(), parsed)?;
            Ok(Self { home: home.clone(), id_settings: loaded.id_settings.updated(&config), ..loaded })
        };
        Result::<Self>::in_file(configured(), &file)
    }

    /// Loads the text of a `tokenizer.json`, in the layout of any release of tokenizers.
    pub fn from_json(json: impl Into<String>) -> Result<Self> {
        let json = json.into();
        let file = engines::parse(&json)?;
        refuse_dropout(&file).and_then(|()| Self::new(json, file))
    }

    /// A saved plan may hold one with dropout, which is then left out.
    pub(crate) fn from_saved(json: String) -> Result<Self> {
        engines::parse(&json).and_then(|file| Self::new(json, file))
    }

    fn new(json: String, file: Value) -> Result<Self> {
        let added = file["added_tokens"].as_array().into_iter().flatten().filter_map(|token| token["content"].as_str());
        let added_tokens = added.filter(|token| !token.trim().is_empty()).map(str::to_owned).collect();
        let direction = file["truncation"]["direction"].as_str();
        let truncates_left = direction.is_some_and(|side| side.eq_ignore_ascii_case("left"));
        let fingerprint = Fingerprinter::new("tokenizer").bytes(&json).finish();
        let loaded =
            Loaded { json, fingerprint, added_tokens, fast: engines::fast(file), reference: Default::default() };
        let unframed = Self {
            loaded: Arc::new(loaded),
            home: Home::Unknown,
            id_settings: IdSettings { truncates_left, ..IdSettings::default() },
            chat_settings: Arc::default(),
            frame: (0, 0),
        };
        if !unframed.is_fast() {
            unframed.reference()?;
        }
        Ok(Self { frame: catching(refused, || unframed.find_frame())?, ..unframed })
    }

    /// The text that it was loaded from.
    #[doc(hidden)]
    pub fn to_json(&self) -> &str {
        &self.loaded.json
    }

    /// Takes the chat template, the named special tokens, `split_special_tokens` and `truncation_side` from the text of
    /// a `tokenizer_config.json`.
    #[doc(hidden)]
    pub fn with_settings(&self, json: &str) -> Result<Self> {
        let all = settings::parse(json)?;
        let id_settings = self.id_settings.updated(&all);
        Ok(Self { id_settings, chat_settings: Arc::new(Value::from(settings::for_chats(all)).into()), ..self.clone() })
    }

    /// What [`with_settings`](Self::with_settings) takes. Those for chats are read from beside the file on first use.
    #[doc(hidden)]
    pub fn settings_json(&self) -> Result<String> {
        Ok(self.id_settings.added_to(self.chat_settings()?.clone()).to_string())
    }

    /// [`settings_json`](Self::settings_json), as far as those have been read or given.
    #[doc(hidden)]
    pub fn settings_in_use(&self) -> String {
        self.id_settings.added_to(self.chat_settings.get().cloned().unwrap_or_default()).to_string()
    }

    pub(super) fn chat_settings(&self) -> Result<&Value> {
        let read = || self.home.chat_settings().map(|found| self.chat_settings.get_or_init(|| found));
        self.chat_settings.get().map_or_else(read, Ok)
    }

    /// No lock is held while it loads, so that a fork meanwhile leaves nothing stuck.
    pub(super) fn reference(&self) -> Result<&tokenizers_classic::Tokenizer> {
        let splits = self.id_settings.splits_special_tokens;
        let engine = &self.loaded.reference[usize::from(splits)];
        let load = || engines::reference(&self.loaded.json, splits).map(|loaded| engine.get_or_init(|| loaded));
        engine.get().map_or_else(load, Ok)
    }

    /// Names the engine, for `explain`.
    pub(super) fn engine(&self) -> String {
        match self.is_fast() {
            true => "on tokenizers 1.0".to_owned(),
            false => format!("{REFERENCE}, as the faster engine is not proven equal for this tokenizer"),
        }
    }

    /// Whether a cut keeps the end of a text.
    pub(super) fn truncates_left(&self) -> bool {
        self.id_settings.truncates_left
    }

    pub(super) fn is_fast(&self) -> bool {
        self.loaded.fast.is_some()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("settings").part(self.loaded.fingerprint).debug(self.id_settings).finish()
    }

    pub(super) fn frame(&self) -> (usize, usize) {
        self.frame
    }

    pub(super) fn added_tokens(&self) -> &[String] {
        &self.loaded.added_tokens
    }

    /// Replaces the contents of `ids`.
    pub(super) fn encode(&self, text: &str, special_tokens: bool, ids: &mut Vec<Token>) -> Result<()> {
        catching(failed, || {
            ids.clear();
            if let Some(Fast { engine, reads_unicode_tables }) = &self.loaded.fast
                && !(*reads_unicode_tables && shapes::has_unsettled_character(text))
            {
                check_memory(text, FAST_BYTES_PER_BYTE)?;
                let options = EncodeOptions::default()
                    .with_add_special_tokens(special_tokens)
                    .with_encode_special_tokens(self.id_settings.splits_special_tokens);
                return engine.encode_into(text, &options, ids).map_err(failed);
            }
            check_memory_for_reference(text)?;
            let encoding = self.reference()?.encode_fast(text, special_tokens).map_err(failed)?;
            *ids = encoding.get_ids().iter().map(|&id| Token::from(id)).collect();
            Ok(())
        })
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        let added = self.loaded.fast.as_ref().and_then(|fast| fast.engine.token_to_id(token));
        added.or_else(|| self.reference().ok()?.token_to_id(token))
    }

    /// Found by trying, as the two engines describe their templates differently.
    fn find_frame(&self) -> Result<(usize, usize)> {
        let (mut bare, mut framed) = (Vec::new(), Vec::new());
        let probe = if self.encode("a", false, &mut bare).is_ok() { "a" } else { "" };
        self.encode(probe, false, &mut bare)?;
        self.encode(probe, true, &mut framed)?;
        let added = framed.len().saturating_sub(bare.len());
        let before = (0..=added).find(|&before| framed[before..].starts_with(&bare)).unwrap_or(0);
        Ok((before, added - before))
    }
}

pub(super) fn check_memory_for_reference(text: &str) -> Result<()> {
    check_memory(text, REFERENCE_BYTES_PER_BYTE)
}

fn check_memory(text: &str, bytes_per_byte: u64) -> Result<()> {
    memory::check(text.len() as u64 * bytes_per_byte, "tokenizing one text", "cut it into shorter ones")
}
