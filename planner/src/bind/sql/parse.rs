//! From text to sqlparser's syntax tree, within limits that keep every later walk of the tree quick and shallow.

use std::fmt::Display;

use sqlparser::ast::{self, Query, Statement};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tenon_model::{Failure, Result, grouped, quoted};

const MAX_BYTES: usize = 1 << 20;
/// Names, keywords and operators. Constants do not count, so a list after `IN` can be long.
const MAX_WORDS: usize = 10_000;
const MAX_NESTING: usize = 64;

pub fn unsupported(construct: impl Display) -> Failure {
    Failure::usage(format!("{construct} is not supported"))
}

/// Fails on the first of these constructs that is used.
pub fn refuse<const N: usize>(constructs: [(bool, &str); N]) -> Result<()> {
    constructs.into_iter().find(|(is_used, _)| *is_used).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

pub fn parse_query(text: &str) -> Result<Query> {
    match <[Statement; 1]>::try_from(parse(text, Parser::parse_statements)?) {
        Ok([Statement::Query(query)]) => Ok(*query),
        Ok([other]) => Err(unsupported(other.to_string().split(' ').next().unwrap_or_default())),
        Err(_) => Err(Failure::usage("give exactly one query")),
    }
}

pub fn parse_expr(text: &str) -> Result<ast::Expr> {
    parse(text, Parser::parse_expr)
}

/// `read` must take all of the text.
pub fn parse<T>(text: &str, read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
    if text.len() > MAX_BYTES {
        return Err(Failure::usage("the SQL is longer than 1 MiB, which is the limit"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut tokens = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location().map_err(Failure::usage)?;
    check_tokens(&tokens)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    mark_as_of_joins(&mut tokens)?;
    let mut parser = Parser::new(&DuckDbDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = read(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed));
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => {
            Failure::usage(format!("the SQL nests more than {MAX_NESTING} deep, which is the limit"))
        }
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
            Failure::usage(format!("the SQL cannot be read: {cause}"))
        }
    })
}

fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_free = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|own| !is_free(&own.token)).count() > MAX_WORDS {
        let limit = grouped(MAX_WORDS as u64);
        return Err(Failure::usage(format!("the SQL has more than {limit} words and operators, which is the limit")));
    }
    for window in tokens.array_windows::<5>() {
        if let [
            Token::Number(year, _),
            first @ (Token::Minus | Token::Div),
            Token::Number(month, _),
            second,
            Token::Number(day, _),
        ] = window.each_ref().map(|own| &own.token)
            && (year.len(), first) == (4, second)
            && month.len().max(day.len()) <= 2
        {
            let date = format!("{year}{first}{month}{second}{day}");
            return Err(Failure::usage(format!(
                "{} would be arithmetic; write date '{date}' if it is a date",
                quoted(&date)
            )));
        }
    }
    Ok(())
}

/// The parser knows `ASOF JOIN` only with `MATCH_CONDITION`. In the form with `ON`, the word becomes `GLOBAL`, which the
/// parser takes in front of any join.
fn mark_as_of_joins(tokens: &mut [TokenWithSpan]) -> Result<()> {
    let is =
        |token: &TokenWithSpan, keyword: Keyword| matches!(&token.token, Token::Word(word) if word.keyword == keyword);
    let has_match_condition = tokens.iter().any(|token| is(token, Keyword::MATCH_CONDITION));
    for index in 1..tokens.len() {
        if [Keyword::JOIN, Keyword::LEFT, Keyword::INNER, Keyword::RIGHT, Keyword::FULL]
            .into_iter()
            .any(|own| is(&tokens[index], own))
        {
            refuse([(is(&tokens[index - 1], Keyword::GLOBAL), "GLOBAL JOIN")])?;
            if is(&tokens[index - 1], Keyword::ASOF) && !has_match_condition {
                tokens[index - 1].token = Token::make_keyword("GLOBAL");
            }
        }
    }
    Ok(())
}
