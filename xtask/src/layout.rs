//! Keeps imports pointing one way, as `ARCHITECTURE.md` lays them out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree, Visibility, visit::Visit};

use crate::cargo;

/// A module, or a path to an item, from the root of its crate.
type Route = Vec<String>;

/// The product code of one file.
#[derive(Default)]
struct Module {
    route: Route,
    /// Every path into the crate that it names.
    names: BTreeSet<Route>,
    /// What it only passes on.
    exports: BTreeSet<Route>,
}

fn flatten(tree: &UseTree, mut route: Route, into: &mut Vec<Route>) {
    match tree {
        UseTree::Path(path) => {
            route.push(path.ident.to_string());
            flatten(&path.tree, route, into);
        }
        UseTree::Group(group) => group.items.iter().for_each(|item| flatten(item, route.clone(), into)),
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            route.push(ident.to_string());
            into.push(route);
        }
        UseTree::Glob(_) => into.push(route),
    }
}

impl Module {
    /// `None` for a path into another crate.
    fn absolute(&self, path: &[String]) -> Option<Route> {
        let parents = path.iter().take_while(|part| *part == "super").count();
        match path.first()?.as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.route, &path[1..]].concat()).filter(|_| path.len() > 1),
            "super" => Some([&self.route[..self.route.len() - parents], &path[parents..]].concat()),
            _ => None,
        }
    }
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item(&mut self, item: &'ast Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => {}
            Item::Use(import) => {
                let mut paths = Vec::new();
                flatten(&import.tree, Route::new(), &mut paths);
                let routes: Vec<_> = paths.iter().filter_map(|path| self.absolute(path)).collect();
                if matches!(import.vis, Visibility::Inherited) { &mut self.names } else { &mut self.exports }
                    .extend(routes);
            }
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &'ast Visibility) {}

    fn visit_path(&mut self, path: &'ast syn::Path) {
        let parts: Route = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.names.extend(self.absolute(&parts));
        syn::visit::visit_path(self, path);
    }
}

fn parse(route: Route, source: &str) -> Module {
    let mut module = Module { route, ..Module::default() };
    module.visit_file(&syn::parse_file(source).unwrap());
    module
}

fn read(path: &Path, route: Route) -> Vec<Module> {
    if path.is_file() {
        return vec![parse(route, &fs::read_to_string(path).unwrap())];
    }
    let child = |path: PathBuf| match path.file_stem().unwrap().to_str().unwrap() {
        "tests" => Vec::new(),
        "mod" | "lib" => read(&path, route.clone()),
        name => read(&path, [&route[..], &[name.to_owned()]].concat()),
    };
    fs::read_dir(path).unwrap().flat_map(|entry| child(entry.unwrap().path())).collect()
}

/// For each file, the others whose items it names, wherever those are passed on.
fn imports(modules: &[Module]) -> BTreeMap<&Route, BTreeSet<&Route>> {
    fn home<'a>(modules: &'a [Module], item: &Route) -> &'a Route {
        let around = modules.iter().filter(|module| item.starts_with(&module.route));
        let module = around.max_by_key(|module| module.route.len()).unwrap();
        let name = item.get(module.route.len());
        let passed_on = module.exports.iter().find(|export| export.last() == name);
        passed_on.map_or(&module.route, |export| home(modules, export))
    }

    let of = |module: &Module| {
        module.names.iter().map(|item| home(modules, item)).filter(|to| **to != module.route).collect()
    };
    modules.iter().map(|module| (&module.route, of(module))).collect()
}

/// The imports that point to a later layer. Layers that share a place may not import each other.
fn upward(modules: &[Module], layers: &[&[&str]]) -> Vec<String> {
    let place = |route: &Route| {
        let name = route.first()?;
        Some(
            layers
                .iter()
                .position(|names| names.contains(&name.as_str()))
                .unwrap_or_else(|| panic!("{name} has no layer")),
        )
    };
    let all = imports(modules).into_iter().flat_map(|(from, to)| to.into_iter().map(move |to| (from, to)));
    all.filter(|(from, to)| !from.is_empty() && from.first() != to.first() && place(to) >= place(from))
        .map(|(from, to)| format!("{} imports {}", from.join("/"), to.join("/")))
        .collect()
}

/// The files that are in a circle of imports, or import one that is.
fn circular(modules: &[Module]) -> Vec<String> {
    let mut left = imports(modules);
    while let Some((&free, _)) = left.iter().find(|(_, to)| to.iter().all(|to| !left.contains_key(to))) {
        left.remove(free);
    }
    left.into_keys().map(|route| route.join("/")).collect()
}

fn source(name: &str) -> Vec<Module> {
    read(&cargo::root().join("broker").join(name).join("src"), Route::new())
}

#[test]
fn each_layer_imports_only_those_above_it() {
    let lanes: &[&[&str]] = &[&["journal"], &["queue"], &["state"], &["commands"], &["views"]];
    assert_eq!(upward(&source("lanes"), lanes), [""; 0]);
    let engine: &[&[&str]] = &[&["base"], &["cluster"], &["storage"], &["owner"], &["chores", "calls"], &["node"]];
    assert_eq!(upward(&source("engine"), engine), [""; 0]);
}

#[test]
fn no_files_of_the_engine_or_the_api_import_each_other_in_a_circle() {
    assert_eq!([circular(&source("engine")), circular(&source("api"))].concat(), [""; 0]);
}

#[test]
fn front_ends_see_only_the_api_and_the_core_only_the_model() {
    let depends_on = |name: &str| {
        let manifest = fs::read_to_string(cargo::root().join("broker").join(name).join("Cargo.toml")).unwrap();
        let own = manifest.lines().filter_map(|line| line.strip_prefix("keylane-")?.split_once('.'));
        own.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(["model", "lanes", "store"].map(depends_on), ["", "model", "model"]);
    assert_eq!(["dashboard", "sqs", "server"].map(depends_on), ["api model", "api model", "api dashboard model sqs"]);
}

#[test]
fn an_import_that_points_the_wrong_way_is_found_however_it_is_spelled() {
    let route = |path: &str| path.split_terminator('/').map(String::from).collect();
    for wrong in ["use crate::{high::Call};", "use crate::Call;", "fn f() { super::high::call::Call::new(); }"] {
        let files = [
            ("", "pub use self::high::Call;"),
            ("high", "pub use self::call::Call;"),
            ("high/call", "use crate::low::Budget;"),
            ("low", wrong),
        ];
        let modules = files.map(|(path, source)| parse(route(path), source));
        assert_eq!(upward(&modules, &[&["low"], &["high"]]), ["low imports high/call"]);
        assert_eq!(circular(&modules), ["high/call", "low"]);
    }
}
