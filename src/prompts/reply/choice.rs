//! Finds the one piece of code that a reply puts forward, among those that it quotes, tries or takes back.

use anyhow::{Result, bail, ensure};
use kopt_harness::lang::Language;

use super::code::{Gist, includes, is_copy};
use super::pieces::Piece;
use super::{Reply, cues, edits, is_field, labelled};

const SEND_ONE: &str = "so it is not clear what you mean; send only the one that is to be used";
const EDITS_APART: &str = "the reply has words between its edits, so it is not clear which of them you mean; send only the edits that are to be used, one straight after another";
/// Comparing them takes quadratic time, and no reply needs so many.
const MOST_OFFERS: usize = 200;

#[derive(Clone)]
enum Body<'a> {
    Whole(&'a str),
    Edits(Vec<&'a [String]>),
    Snippet(&'a str),
    Scrap(&'a str),
}

#[derive(Clone)]
struct Offer<'a> {
    /// Among the pieces.
    at: usize,
    /// The prose between it and the code before it.
    lead: String,
    body: Body<'a>,
}

pub(super) struct Choice {
    pub source: String,
    pub at: usize,
    pub is_edited: bool,
}

/// What is left of a reply's code, once what it takes back is gone.
pub(super) struct Offers<'a> {
    standing: Vec<Offer<'a>>,
    has_retracted: bool,
    /// The code in the prompt.
    shown: Vec<(&'a str, Gist)>,
    language: &'a Language,
}

impl<'a> Offers<'a> {
    pub(super) fn of(
        Reply { pieces, shown, language }: &'a Reply,
        is_whole: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let shown = shown.iter().map(|code| (code.as_str(), Gist::of(code, language))).collect();
        let (mut offers, mut prose) =
            (Self { standing: Vec::new(), has_retracted: false, shown, language }, String::new());
        for (at, piece) in pieces.iter().enumerate() {
            let body = match piece {
                Piece::Prose(line) => {
                    prose.extend([line, "\n"].into_iter().filter(|_| !is_field(line)));
                    continue;
                }
                Piece::Code(code) if is_whole(code) => Body::Whole(code),
                Piece::Code(code) => Body::Snippet(code),
                Piece::Scrap(code) => Body::Scrap(code),
                Piece::Edit(lines) => Body::Edits(vec![lines]),
            };
            if is_headed(pieces, at) && !matches!(body, Body::Snippet(_) | Body::Scrap(_)) {
                offers.drop_all();
            }
            offers.add(Offer { at, lead: std::mem::take(&mut prose), body }, follows_edit(pieces, at))?;
            ensure!(
                offers.standing.len() <= MOST_OFFERS,
                "the reply has too many blocks of code, {SEND_ONE}"
            );
        }
        // With no code after them, these words are about an earlier turn as likely as not.
        if let Some(words) = cues::retraction(&prose).filter(|words| !words.contains("previous")) {
            offers.retract(&words, None)?;
        } else if offers.propose_anything() && cues::disowns(&prose) {
            bail!("the reply calls its own code wrong, {SEND_ONE}");
        }
        Ok(offers)
    }

    fn add(&mut self, offer: Offer<'a>, follows_edit: bool) -> Result<()> {
        let retraction = cues::retraction(&offer.lead)
            .filter(|words| !(words.contains("previous") && words.ends_with(':')));
        if let Some(words) = &retraction {
            self.retract(words, Some(&offer.body))?;
        }
        let last = self.standing.last_mut().map(|offer| &mut offer.body);
        if let (Body::Edits(more), Some(Body::Edits(edits)), true) = (&offer.body, last, follows_edit) {
            edits.extend(more);
            return Ok(());
        }
        if matches!(offer.body, Body::Whole(_)) {
            if cues::supersedes(&offer.lead) && !cues::is_aside(&offer.lead) {
                self.drop_all();
            } else if cues::restates(&offer.lead) && !self.is_old(&offer) {
                self.standing.retain(|earlier| !matches!(earlier.body, Body::Edits(_)));
            }
        }
        self.standing.push(offer);
        Ok(())
    }

    fn drop_all(&mut self) {
        self.has_retracted |= self.propose_anything();
        self.standing.clear();
    }

    fn retract(&mut self, words: &str, next: Option<&Body>) -> Result<()> {
        let is_meant = |offer: &Offer| match offer.body {
            Body::Edits(_) => !words.contains("file"),
            Body::Whole(_) => !words.contains("edit"),
            Body::Snippet(_) | Body::Scrap(_) => !words.contains("file") && !words.contains("edit"),
        };
        let Some(last) = self.standing.iter().rposition(is_meant) else { return Ok(()) };
        let is_plural = ["edits", "all ", "those", "everything"].iter().any(|word| words.contains(word));
        let one_of_many =
            matches!(&self.standing[last].body, Body::Edits(edits) if edits.len() > 1 && !is_plural);
        let rivals = self.standing.iter().filter(|offer| is_meant(offer) && !self.is_old(offer)).count();
        ensure!(
            matches!(next, Some(Body::Whole(_))) || !(one_of_many || (next.is_none() && rivals > 1)),
            "the reply takes back some of its code without saying which, {SEND_ONE}"
        );
        self.standing.remove(last);
        self.has_retracted = true;
        Ok(())
    }

    pub(super) fn is_quoted(&self, code: &str) -> bool {
        let gist = Gist::of(code, self.language);
        self.shown.iter().any(|(_, shown)| gist.is_within(shown))
    }

    /// How sure it is that this is not being put forward: a copy from the prompt most of all.
    fn age(&self, offer: &Offer) -> u8 {
        match offer.body {
            Body::Whole(code) if self.shown.iter().any(|(shown, _)| is_copy(code, shown)) => 3,
            Body::Whole(code) | Body::Snippet(code) if self.is_quoted(code) => 2,
            _ => u8::from(cues::is_aside(&offer.lead)),
        }
    }

    fn is_old(&self, offer: &Offer) -> bool {
        self.age(offer) > 0
    }

    /// Whether there is more than quotations and asides.
    pub(super) fn propose_anything(&self) -> bool {
        self.standing.iter().any(|offer| offer.is_proposal() && !self.is_old(offer))
    }

    /// The blocks that are not whole, with their places.
    pub(super) fn snippets(&self) -> impl Iterator<Item = (usize, &'a str)> {
        self.standing.iter().filter_map(|offer| match offer.body {
            Body::Snippet(code) => Some((offer.at, code)),
            _ => None,
        })
    }

    /// `parent` is what edits apply to, and `noun` names a whole in an error.
    pub(super) fn choose(&self, parent: &str, noun: &str) -> Result<Option<Choice>> {
        let is_same = |a: &str, b: &str| Gist::of(a, self.language) == Gist::of(b, self.language);
        let mut rivals: Vec<&Offer> = self.standing.iter().filter(|offer| offer.is_proposal()).collect();
        ensure!(rivals.iter().filter(|offer| matches!(offer.body, Body::Edits(_))).count() < 2, EDITS_APART);
        let newest = rivals.iter().map(|offer| self.age(offer)).min();
        rivals.retain(|offer| Some(self.age(offer)) == newest);
        rivals
            .dedup_by(|a, b| matches!((&a.body, &b.body), (Body::Whole(a), Body::Whole(b)) if is_same(a, b)));
        let both = || format!("the reply has both edits and a whole {noun}, and they differ, {SEND_ONE}");
        let (source, is_edited) = match rivals.iter().map(|offer| &offer.body).collect::<Vec<_>>()[..] {
            [] => return Ok(None),
            [Body::Whole(code)] => ((*code).to_owned(), false),
            [Body::Edits(edits)] => (edits::apply(edits, parent)?, true),
            [Body::Edits(edits), Body::Whole(code)] => {
                let differs = edits::apply(edits, parent).is_ok_and(|edited| !is_same(&edited, code));
                ensure!(!differs, both());
                ((*code).to_owned(), false)
            }
            [Body::Whole(code), Body::Edits(edits)] => match edits::apply(edits, parent) {
                Ok(edited) if is_same(&edited, code) => ((*code).to_owned(), false),
                _ => bail!(both()),
            },
            ref all if all.iter().all(|body| matches!(body, Body::Whole(_))) => {
                bail!("the reply has {} different {noun}s, {SEND_ONE}", all.len())
            }
            _ => bail!("the reply has both edits and several {noun}s, {SEND_ONE}"),
        };
        let (at, is_old) = (rivals[0].at, newest > Some(0));
        ensure!(
            !(is_old && self.has_retracted),
            "the reply takes back its code, and what is left is only quoted; send the {noun} that is to be used"
        );
        ensure!(
            !self
                .standing
                .iter()
                .any(|offer| !self.is_old(offer) && offer.alters(&source, at, is_old, self.language)),
            "the reply gives a change as a snippet or a diff, which kopt does not apply; send one whole {noun} with the change in it"
        );
        Ok(Some(Choice { source, at, is_edited }))
    }
}

/// Whether at most a number or a file's name parts a piece from an edit before it. Any other words might say that
/// one of the two is not meant, so only such edits are one set.
fn follows_edit(pieces: &[Piece], at: usize) -> bool {
    let is_label = |piece: &&Piece| matches!(piece, Piece::Prose(line) if cues::is_bare_label(line));
    matches!(pieces[..at].iter().rfind(|piece| !is_label(piece)), Some(Piece::Edit(_)))
}

/// Whether a piece comes straight after the reply's only `Change:` line and its fellows, as the prompt asks.
/// Whole kernels before those lines are drafts. Edits before them may belong with later ones.
fn is_headed(pieces: &[Piece], at: usize) -> bool {
    let is_change =
        |piece: &&Piece| matches!(piece, Piece::Prose(line) if labelled(line, "change").is_some());
    let is_head =
        |piece: &&Piece| matches!(piece, Piece::Prose(line) if is_field(line) || line.trim().is_empty());
    pieces[..at].iter().rev().take_while(is_head).any(|piece| is_change(&piece))
        && pieces.iter().filter(is_change).count() == 1
        && !pieces[..at].iter().any(|piece| matches!(piece, Piece::Edit(_)))
}

impl Offer<'_> {
    fn is_proposal(&self) -> bool {
        matches!(self.body, Body::Whole(_) | Body::Edits(_))
    }

    /// Whether this is a change that `source`, the piece at `at`, lacks. Beside old code, any new code is one.
    fn alters(&self, source: &str, at: usize, is_old: bool, language: &Language) -> bool {
        let lacks = |code| !includes(source, code, language);
        match self.body {
            Body::Scrap(code) => (is_old || self.at > at) && lacks(code),
            Body::Snippet(code) => {
                let is_code = code.contains([';', '{']) || code.contains("kopt:") || code.contains("#define");
                is_code && (is_old || (self.at > at && cues::amends(&self.lead))) && lacks(code)
            }
            Body::Whole(_) | Body::Edits(_) => false,
        }
    }
}
